<?xml version="1.0"?>
<!-- The SO-101 follower arm in boxes, with the real arm's dimensions and masses. The limits are its stops.
     At zero the upper arm is upright and the forearm and hand point forward, level. That is the middle of
     each joint's travel, as LeRobot has it. The gripper's zero is 10 degrees open. -->
<robot name="so101">
  <material name="dark"><color rgba="0.2 0.22 0.25 1"/></material>
  <material name="yellow"><color rgba="0.95 0.8 0.2 1"/></material>

  <link name="base">
    <inertial>
      <origin xyz="0.014 0 0.033"/>
      <mass value="0.147"/>
      <inertia ixx="115e-6" iyy="136e-6" izz="130e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.017 0 0.03"/><geometry><box size="0.095 0.11 0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0.017 0 0.03"/><geometry><box size="0.095 0.11 0.06"/></geometry></collision>
  </link>
  <joint name="shoulder_pan" type="revolute">
    <parent link="base"/><child link="shoulder"/>
    <origin xyz="0.0388 0 0.0624"/><axis xyz="0 0 -1"/>
    <limit lower="-1.92" upper="1.92" effort="2.94" velocity="4.8"/>
  </joint>

  <link name="shoulder">
    <inertial>
      <origin xyz="0.031 0 0.025"/>
      <mass value="0.1"/>
      <inertia ixx="84e-6" iyy="81e-6" izz="24e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.02 0 0.032"/><geometry><box size="0.06 0.055 0.064"/></geometry><material name="yellow"/></visual>
    <collision><origin xyz="0.02 0 0.032"/><geometry><box size="0.06 0.055 0.064"/></geometry></collision>
  </link>
  <joint name="shoulder_lift" type="revolute">
    <parent link="shoulder"/><child link="upper_arm"/>
    <origin xyz="0.0304 0 0.0542"/><axis xyz="0 1 0"/>
    <limit lower="-1.745" upper="1.745" effort="2.94" velocity="4.8"/>
  </joint>

  <link name="upper_arm">
    <inertial>
      <origin xyz="0.008 0 0.09"/>
      <mass value="0.103"/>
      <inertia ixx="147e-6" iyy="142e-6" izz="41e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.01 0 0.059"/><geometry><box size="0.035 0.065 0.14"/></geometry><material name="yellow"/></visual>
    <collision><origin xyz="0.01 0 0.059"/><geometry><box size="0.035 0.065 0.14"/></geometry></collision>
  </link>
  <joint name="elbow_flex" type="revolute">
    <parent link="upper_arm"/><child link="forearm"/>
    <origin xyz="0.028 0 0.1126"/><axis xyz="0 1 0"/>
    <limit lower="-1.69" upper="1.69" effort="2.94" velocity="4.8"/>
  </joint>

  <link name="forearm">
    <inertial>
      <origin xyz="0.098 0 0.003"/>
      <mass value="0.104"/>
      <inertia ixx="29e-6" iyy="145e-6" izz="160e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.066 0 0.003"/><geometry><box size="0.155 0.064 0.035"/></geometry><material name="yellow"/></visual>
    <collision><origin xyz="0.066 0 0.003"/><geometry><box size="0.155 0.064 0.035"/></geometry></collision>
  </link>
  <joint name="wrist_flex" type="revolute">
    <parent link="forearm"/><child link="wrist"/>
    <origin xyz="0.1349 0 0.0052"/><axis xyz="0 1 0"/>
    <limit lower="-1.658" upper="1.658" effort="2.94" velocity="4.8"/>
  </joint>

  <link name="wrist">
    <inertial>
      <origin xyz="0.039 0.01 0"/>
      <mass value="0.079"/>
      <inertia ixx="25e-6" iyy="21e-6" izz="37e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.027 0.004 0.002"/><geometry><box size="0.075 0.06 0.035"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0.027 0.004 0.002"/><geometry><box size="0.075 0.06 0.035"/></geometry></collision>
  </link>
  <joint name="wrist_roll" type="revolute">
    <parent link="wrist"/><child link="hand"/>
    <origin xyz="0.0611 0 0"/><axis xyz="-1 0 0"/>
    <limit lower="-2.79" upper="2.79" effort="2.94" velocity="4.8"/>
  </joint>

  <link name="hand">
    <inertial>
      <origin xyz="0.025 0 0"/>
      <mass value="0.087"/>
      <inertia ixx="35e-6" iyy="43e-6" izz="28e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.05 0 -0.008"/><geometry><box size="0.1 0.03 0.026"/></geometry><material name="yellow"/></visual>
    <collision><origin xyz="0.05 0 -0.008"/><geometry><box size="0.1 0.03 0.026"/></geometry></collision>
  </link>
  <joint name="gripper" type="revolute">
    <parent link="hand"/><child link="jaw"/>
    <origin xyz="0.0234 0 0.0202"/><axis xyz="0 -1 0"/>
    <limit lower="-0.175" upper="1.745" effort="2.94" velocity="4.8"/>
  </joint>

  <link name="jaw">
    <inertial>
      <origin xyz="0.03 0 -0.002"/>
      <mass value="0.012"/>
      <inertia ixx="1.9e-6" iyy="5.3e-6" izz="6.6e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.036 0 -0.002"/><geometry><box size="0.09 0.02 0.015"/></geometry><material name="yellow"/></visual>
    <collision><origin xyz="0.036 0 -0.002"/><geometry><box size="0.09 0.02 0.015"/></geometry></collision>
  </link>
  <joint name="tool_mount" type="fixed">
    <parent link="hand"/><child link="tool"/>
    <origin xyz="0.0981 0 -0.0079"/>
  </joint>

  <!-- The tip of the fixed finger. -->
  <link name="tool"/>
</robot>
