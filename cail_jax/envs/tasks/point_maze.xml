<!-- Three by three cells of side 1. The divider fills the middle row's left two, which leaves a U. -->
<mujoco model="point maze">
  <option timestep="0.025" integrator="implicitfast" gravity="0 0 0" iterations="4" ls_iterations="6"/>
  <visual>
    <headlight ambient="0.5 0.5 0.5" diffuse="0.5 0.5 0.5" specular="0 0 0"/>
  </visual>
  <default>
    <geom type="box" rgba="0.3 0.36 0.45 1" contype="0" conaffinity="0" condim="1" solref="0.05 1"/>
    <joint type="slide" damping="5" range="-1.3 1.3" solreflimit="0.05 1"/>
    <motor gear="10" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <camera name="above" pos="0 0 8" fovy="23"/>
    <geom name="floor" type="plane" size="2 2 1" rgba="0.06 0.08 0.12 1"/>
    <!-- The joints' ranges stop the ball where it would touch these four. -->
    <geom pos="0 1.7 0.1" size="1.9 0.2 0.1"/>
    <geom pos="0 -1.7 0.1" size="1.9 0.2 0.1"/>
    <geom pos="1.7 0 0.1" size="0.2 1.5 0.1"/>
    <geom pos="-1.7 0 0.1" size="0.2 1.5 0.1"/>
    <geom name="divider" pos="-0.5 0 -0.3" size="1 0.5 0.7" conaffinity="1"/>
    <body name="ball" pos="0 0 0.2">
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
      <geom name="ball" type="sphere" size="0.2" mass="1" rgba="1 0.8 0.3 1" contype="1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x"/>
    <motor joint="y"/>
  </actuator>
</mujoco>
