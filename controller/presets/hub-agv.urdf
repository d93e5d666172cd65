<?xml version="1.0"?>
<!-- A 60 kg differential-drive base: two 0.2 m hub motors, 0.5 m apart, and a ball caster at each end. -->
<robot name="hub-agv">
  <material name="dark"><color rgba="0.2 0.22 0.25 1"/></material>
  <material name="light"><color rgba="0.8 0.82 0.85 1"/></material>
  <material name="orange"><color rgba="0.95 0.5 0.1 1"/></material>

  <link name="chassis">
    <inertial>
      <origin xyz="-0.06 0 0.17"/>
      <mass value="52"/>
      <inertia ixx="0.94" iyy="2.3" izz="2.89" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.18"/><geometry><box size="0.7 0.42 0.2"/></geometry><material name="light"/></visual>
    <visual><origin xyz="0.29 0 0.29"/><geometry><box size="0.08 0.2 0.02"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0 0.18"/><geometry><box size="0.7 0.42 0.2"/></geometry></collision>
  </link>

  <!-- A sphere touches the floor in one point, as a rounded tyre does, so the track width is exact. -->
  <link name="left_tyre">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="3.5"/>
      <inertia ixx="0.011" iyy="0.02" izz="0.011" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin rpy="1.5708 0 0"/><geometry><cylinder radius="0.1" length="0.05"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.1"/></geometry></collision>
  </link>
  <joint name="left_wheel" type="continuous">
    <parent link="chassis"/><child link="left_tyre"/>
    <origin xyz="0 0.25 0.1"/><axis xyz="0 1 0"/>
    <limit effort="15" velocity="20"/>
  </joint>

  <link name="right_tyre">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="3.5"/>
      <inertia ixx="0.011" iyy="0.02" izz="0.011" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin rpy="1.5708 0 0"/><geometry><cylinder radius="0.1" length="0.05"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.1"/></geometry></collision>
  </link>
  <joint name="right_wheel" type="continuous">
    <parent link="chassis"/><child link="right_tyre"/>
    <origin xyz="0 -0.25 0.1"/><axis xyz="0 1 0"/>
    <limit effort="15" velocity="20"/>
  </joint>

  <link name="rear_caster">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.5"/>
      <inertia ixx="0.00032" iyy="0.00032" izz="0.00032" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.04"/></geometry></collision>
  </link>
  <joint name="rear_caster_mount" type="fixed">
    <parent link="chassis"/><child link="rear_caster"/>
    <origin xyz="-0.3 0 0.04"/>
  </joint>

  <!-- 2 mm clear of the floor, so that the wheels always carry weight. -->
  <link name="front_caster">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.5"/>
      <inertia ixx="0.00032" iyy="0.00032" izz="0.00032" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.04"/></geometry></collision>
  </link>
  <joint name="front_caster_mount" type="fixed">
    <parent link="chassis"/><child link="front_caster"/>
    <origin xyz="0.3 0 0.042"/>
  </joint>
</robot>
