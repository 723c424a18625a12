<!-- A two-link arm over a table. Only its fingertip touches the puck. The pad is a body, so that qpos holds the goal. -->
<mujoco model="arm push">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast" gravity="0 0 0" iterations="4" ls_iterations="6"/>
  <statistic extent="0.8"/>
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="flat" rgb1="0.1 0.1 0.1" rgb2="0.1 0.1 0.1" width="8" height="8"/>
    <texture name="grid" type="2d" builtin="checker" rgb1="0.1 0.14 0.2" rgb2="0.13 0.17 0.24" width="64" height="64"/>
    <material name="grid" texture="grid" texrepeat="4 4" texuniform="true"/>
    <material name="self" rgba="0.45 0.55 0.7 1"/>
  </asset>
  <default>
    <geom contype="0" conaffinity="0" condim="1" solref="0.02 1"/>
    <velocity kv="2" ctrlrange="-1.5 1.5"/>
  </default>
  <worldbody>
    <light directional="true" pos="0 0 1" dir="0.2 0.2 -1" diffuse="0.4 0.4 0.4"/>
    <camera name="above" pos="0 -0.22 1" xyaxes="1 0 0 0 1 0.2" fovy="32"/>
    <geom name="table" type="plane" size="1 1 0.5" material="grid"/>
    <body name="upper" pos="0 -0.34 0.07">
      <joint name="shoulder" axis="0 0 1" range="-0.9 1.8" armature="0.02"/>
      <geom type="capsule" fromto="0 0 0 0.27 0 0" size="0.016" mass="0.2" material="self"/>
      <body name="lower" pos="0.27 0 0">
        <joint name="elbow" axis="0 0 1" range="0.5 2.7" armature="0.02"/>
        <geom type="capsule" fromto="0 0 0 0.27 0 0" size="0.014" mass="0.2" material="self"/>
        <geom name="finger" type="sphere" pos="0.27 0 -0.035" size="0.03" mass="0.05" material="self" contype="1"/>
      </body>
    </body>
    <body name="puck" pos="0 0 0.035">
      <joint type="slide" axis="1 0 0" range="-0.23 0.23" damping="2"/>
      <joint type="slide" axis="0 1 0" range="-0.23 0.23" damping="2"/>
      <geom name="puck" type="sphere" size="0.04" mass="0.05" rgba="1 0.85 0.3 1" conaffinity="1"/>
    </body>
    <body name="pad" pos="0 0 0.002">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
      <geom name="pad" type="box" size="0.06 0.06 0.002" mass="1" rgba="0.15 0.6 0.25 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="shoulder"/>
    <velocity joint="elbow"/>
  </actuator>
</mujoco>
