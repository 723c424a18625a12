<!-- With no contact and no limit, MJX has no solver to compile. -->
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <camera pos="0 0 3"/>
    <body><joint name="x" type="slide" axis="1 0 0" stiffness="1"/><geom size=".5" mass="1"/></body>
  </worldbody>
  <actuator><motor joint="x"/></actuator>
</mujoco>
