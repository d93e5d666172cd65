<?xml version="1.0"?>
<!-- A 7-joint desktop arm: 0.24 m upper arm, 0.22 m forearm, 0.14 m hand. Zero is a bent, ready pose. -->
<robot name="arm">
  <material name="dark"><color rgba="0.2 0.22 0.25 1"/></material>
  <material name="light"><color rgba="0.8 0.82 0.85 1"/></material>
  <material name="orange"><color rgba="0.95 0.5 0.1 1"/></material>

  <link name="base">
    <inertial>
      <origin xyz="0 0 0.03"/>
      <mass value="0.5"/>
      <inertia ixx="0.00035" iyy="0.00035" izz="0.0004" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.04" length="0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.04" length="0.06"/></geometry></collision>
  </link>
  <joint name="base_yaw" type="revolute">
    <parent link="base"/><child link="turret"/>
    <origin xyz="0 0 0.06" rpy="0 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.0" upper="2.0" effort="10.6" velocity="3.14"/>
  </joint>

  <link name="turret">
    <inertial>
      <origin xyz="0 0 0.02"/>
      <mass value="0.2"/>
      <inertia ixx="5.79e-05" iyy="5.79e-05" izz="6.25e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.02"/><geometry><cylinder radius="0.025" length="0.04"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.02"/><geometry><cylinder radius="0.025" length="0.04"/></geometry></collision>
  </link>
  <joint name="shoulder_pitch" type="revolute">
    <parent link="turret"/><child link="upper_arm"/>
    <origin xyz="0 0 0.04" rpy="0 0.3 0"/><axis xyz="0 1 0"/>
    <limit lower="-1.5" upper="1.5" effort="10.6" velocity="3.14"/>
  </joint>

  <link name="upper_arm">
    <inertial>
      <origin xyz="0 0 0.05"/>
      <mass value="0.2"/>
      <inertia ixx="0.000187" iyy="0.000187" izz="4e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.05"/><geometry><cylinder radius="0.02" length="0.1"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.05"/><geometry><cylinder radius="0.02" length="0.1"/></geometry></collision>
  </link>
  <joint name="shoulder_roll" type="revolute">
    <parent link="upper_arm"/><child link="upper_arm_end"/>
    <origin xyz="0 0 0.1" rpy="0 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.6" upper="1.6" effort="10.6" velocity="3.14"/>
  </joint>

  <link name="upper_arm_end">
    <inertial>
      <origin xyz="0 0 0.07"/>
      <mass value="0.22"/>
      <inertia ixx="0.000381" iyy="0.000381" izz="4.4e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.02" length="0.14"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.02" length="0.14"/></geometry></collision>
  </link>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm_end"/><child link="forearm"/>
    <origin xyz="0 0 0.14" rpy="0 1.2 0"/><axis xyz="0 1 0"/>
    <limit lower="-1.2" upper="1.2" effort="10.6" velocity="3.14"/>
  </joint>

  <link name="forearm">
    <inertial>
      <origin xyz="0 0 0.05"/>
      <mass value="0.11"/>
      <inertia ixx="0.000101" iyy="0.000101" izz="1.78e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.05"/><geometry><cylinder radius="0.018" length="0.1"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.05"/><geometry><cylinder radius="0.018" length="0.1"/></geometry></collision>
  </link>
  <joint name="forearm_roll" type="revolute">
    <parent link="forearm"/><child link="forearm_end"/>
    <origin xyz="0 0 0.1" rpy="0 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.6" upper="1.6" effort="4.1" velocity="4.81"/>
  </joint>

  <link name="forearm_end">
    <inertial>
      <origin xyz="0 0 0.06"/>
      <mass value="0.11"/>
      <inertia ixx="0.000141" iyy="0.000141" izz="1.78e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.06"/><geometry><cylinder radius="0.018" length="0.12"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.06"/><geometry><cylinder radius="0.018" length="0.12"/></geometry></collision>
  </link>
  <joint name="wrist_pitch" type="revolute">
    <parent link="forearm_end"/><child link="wrist"/>
    <origin xyz="0 0 0.12" rpy="0 0 0"/><axis xyz="0 1 0"/>
    <limit lower="-1.4" upper="1.4" effort="4.1" velocity="4.81"/>
  </joint>

  <link name="wrist">
    <inertial>
      <origin xyz="0 0 0.03"/>
      <mass value="0.09"/>
      <inertia ixx="3.28e-05" iyy="3.28e-05" izz="1.15e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.016" length="0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.016" length="0.06"/></geometry></collision>
  </link>
  <joint name="wrist_roll" type="revolute">
    <parent link="wrist"/><child link="hand"/>
    <origin xyz="0 0 0.06" rpy="0 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.6" upper="2.6" effort="4.1" velocity="4.81"/>
  </joint>

  <link name="hand">
    <inertial>
      <origin xyz="0 0 0.04"/>
      <mass value="0.06"/>
      <inertia ixx="3.42e-05" iyy="3.42e-05" izz="4.32e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.04"/><geometry><cylinder radius="0.012" length="0.08"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.04"/><geometry><cylinder radius="0.012" length="0.08"/></geometry></collision>
  </link>
  <joint name="tool_mount" type="fixed">
    <parent link="hand"/><child link="tool"/>
    <origin xyz="0 0 0.08"/>
  </joint>

  <link name="tool">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.01"/>
      <inertia ixx="4e-07" iyy="4e-07" izz="4e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.01"/></geometry><material name="orange"/></visual>
  </link>
</robot>
