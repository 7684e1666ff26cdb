<launch>
  <!-- One robot of the built-in simulator, driven through the nodes. -->
  <!-- begin arguments simulate -->
  <arg name="robot" default="scitos_g5" description="A built-in robot or a robot file."/>
  <arg name="model" default="standard" description="standard, robust, accurate, rule, navigator, FILE.onnx, POLICY.yaml or package.module:function."/>
  <arg name="model_classes" default="" description="The output order, if the model has none."/>
  <arg name="norm" default="linf" description="ε bounds each sensor's error (linf) or the error's L2 norm (l2)."/>
  <arg name="sonars" default="" description="Sensors that may be perturbed, such as 11-15,19; default: all."/>
  <arg name="max_sonars" default="" description="Maximum perturbed sensors per frame."/>
  <arg name="direction" default="both" description="Allowed direction of a reading's perturbation."/>
  <arg name="target" default="" description="Target action, or left, right, faster or slower; default: any change."/>
  <arg name="epsilon" default="0.1" description="The perturbation budget in metres."/>
  <arg name="epsilon_scale" default="" description="Each sensor's factor on epsilon."/>
  <arg name="filter_window" default="1" description="The median filter's window in frames; 1 disables it."/>
  <arg name="attack" default="pgd" description="Attacks, such as fgsm,jam+pgd:steps=10."/>
  <arg name="attack_model" default="" description="Transfer attacks from this model."/>
  <arg name="seed" default="0" description="The random seed."/>
  <arg name="out" default="" description="The run directory; default: a new one under runs/."/>
  <arg name="overwrite" default="false" description="Replace a previous run's files in that directory."/>
  <arg name="shield" default="" description="Add a safety filter after the policy that tolerates this error, in metres."/>
  <arg name="shield_faulty_sensors" default="0" description="Sensors that may report anything without defeating the shield."/>
  <arg name="step_frames" default="" description="Frames per epsilon; default: one pass, or 10 s."/>
  <arg name="max_linear" default="" description="Speed limit in m/s; default: 0.5, or none in the built-in simulator."/>
  <arg name="max_angular" default="" description="Turn limit in rad/s; default: 1, or none in the built-in simulator."/>
  <arg name="guard" default="false" description="Stop before a predicted collision."/>
  <arg name="duration" default="" description="Run length in seconds."/>
  <arg name="record" default="false" description="Record a bag in the output directory."/>
  <arg name="proved_margin" default="false" description="Publish each certified radius."/>
  <arg name="run_name" default="" description="The last part of the nodes' namespace; default: a unique name."/>
  <arg name="scenarios" default="" description="A table of x,y,heading and optionally goal_x,goal_y; random; or wall, the default for sonars without a goal."/>
  <arg name="goal_radius" default="0.25" description="Metres within which a goal is reached."/>
  <arg name="rate" default="1" description="Speed relative to real time; unlimited if unset."/>
  <arg name="room" default="l_shape" description="A built-in room, room file or Nav2 map."/>
  <arg name="counterexample" default="" description="A counterexample's CSV to reproduce, with its settings."/>
  <!-- end -->
  <arg name="params_file" default="$(find-pkg-share robonav_adv)/config/nodes.yaml" description="Additional node parameters."/>
  <arg name="rviz" default="false" description="Show the clean frame, the attacked frame and the decision in RViz."/>

  <let name="run_type" value="simulate"/>
  <let name="other_nodes" value="drive,simulator"/>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/pipeline.launch.xml"/>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="drive"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="simulator"/></include>
</launch>
