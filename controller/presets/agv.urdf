<?xml version="1.0"?>
<!-- A 3 kg differential-drive base: two 0.1 m wheels, 0.3 m apart, and a ball caster at each end. -->
<robot name="agv">
  <material name="dark"><color rgba="0.2 0.22 0.25 1"/></material>
  <material name="light"><color rgba="0.8 0.82 0.85 1"/></material>
  <material name="orange"><color rgba="0.95 0.5 0.1 1"/></material>

  <link name="chassis">
    <inertial>
      <origin xyz="-0.03 0 0.06"/>
      <mass value="2.7"/>
      <inertia ixx="0.0138" iyy="0.0239" izz="0.036" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.07"/><geometry><box size="0.32 0.24 0.06"/></geometry><material name="light"/></visual>
    <visual><origin xyz="0.13 0 0.105"/><geometry><box size="0.04 0.1 0.01"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0 0.07"/><geometry><box size="0.32 0.24 0.06"/></geometry></collision>
  </link>

  <!-- A sphere touches the floor in one point, as a rounded tyre does, so the track width is exact. -->
  <link name="left_tyre">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.12"/>
      <inertia ixx="8e-05" iyy="0.00015" izz="8e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin rpy="1.5708 0 0"/><geometry><cylinder radius="0.05" length="0.025"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.05"/></geometry></collision>
  </link>
  <joint name="left_wheel" type="continuous">
    <parent link="chassis"/><child link="left_tyre"/>
    <origin xyz="0 0.15 0.05"/><axis xyz="0 1 0"/>
    <limit effort="3.0" velocity="8.06"/>
  </joint>

  <link name="right_tyre">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.12"/>
      <inertia ixx="8e-05" iyy="0.00015" izz="8e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin rpy="1.5708 0 0"/><geometry><cylinder radius="0.05" length="0.025"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.05"/></geometry></collision>
  </link>
  <joint name="right_wheel" type="continuous">
    <parent link="chassis"/><child link="right_tyre"/>
    <origin xyz="0 -0.15 0.05"/><axis xyz="0 1 0"/>
    <limit effort="3.0" velocity="8.06"/>
  </joint>

  <link name="rear_caster">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.03"/>
      <inertia ixx="4.8e-06" iyy="4.8e-06" izz="4.8e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry></collision>
  </link>
  <joint name="rear_caster_mount" type="fixed">
    <parent link="chassis"/><child link="rear_caster"/>
    <origin xyz="-0.13 0 0.02"/>
  </joint>

  <!-- 2 mm clear of the floor, so that the wheels always carry weight. -->
  <link name="front_caster">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.03"/>
      <inertia ixx="4.8e-06" iyy="4.8e-06" izz="4.8e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry></collision>
  </link>
  <joint name="front_caster_mount" type="fixed">
    <parent link="chassis"/><child link="front_caster"/>
    <origin xyz="0.13 0 0.022"/>
  </joint>
</robot>
