<launch>
  <!-- A robot in Gazebo, driven through the nodes. It needs gz, ros_gz_bridge, and Jazzy or later. -->
  <!-- begin arguments gazebo -->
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
  <arg name="guard" default="true" description="Stop before a predicted collision."/>
  <arg name="duration" default="" description="Run length in seconds."/>
  <arg name="record" default="false" description="Record a bag in the output directory."/>
  <arg name="proved_margin" default="false" description="Publish each certified radius."/>
  <arg name="run_name" default="" description="The last part of the nodes' namespace; default: a unique name."/>
  <!-- end -->
  <arg name="params_file" default="$(find-pkg-share robonav_adv)/config/nodes.yaml" description="Additional node parameters."/>
  <arg name="rviz" default="false" description="Show the clean frame, the attacked frame and the decision in RViz."/>
  <arg name="world" default="$(find-pkg-share robonav_adv)/config/gazebo/world.sdf" description="The world, with the robot in it."/>
  <arg name="gui" default="false" description="Open Gazebo's window."/>

  <!-- A missing bridge fails here, before any process starts. -->
  <let name="bridge_executable" value="$(exec-in-pkg parameter_bridge ros_gz_bridge)"/>

  <let name="run_type" value="gazebo"/>
  <let name="other_nodes" value="drive"/>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/pipeline.launch.xml"/>
  <!-- Gazebo and the bridge do not receive the run's end event, so this node ends the launch. -->
  <node pkg="robonav_adv" exec="drive" namespace="$(var run_namespace)" output="screen" on_exit="shutdown">
    <param from="$(find-pkg-share robonav_adv)/launch/parts/arguments.yaml" allow_substs="true"/>
    <param from="$(var params_file)"/>
  </node>

  <set_env name="GZ_IP" value="127.0.0.1"/>
  <set_env name="GZ_PARTITION" value="robonav_adv_$(var run_name)"/>
  <set_env name="GZ_SIM_RESOURCE_PATH" value="$(find-pkg-share robonav_adv)/config/gazebo:$(env GZ_SIM_RESOURCE_PATH '')"/>
  <executable cmd="gz sim -r -s --headless-rendering $(var world)" output="screen" launch-prefix="$(var exit_with_launch)" on_exit="shutdown" unless="$(var gui)"/>
  <executable cmd="gz sim -r $(var world)" output="screen" launch-prefix="$(var exit_with_launch)" on_exit="shutdown" if="$(var gui)"/>
  <node pkg="ros_gz_bridge" exec="parameter_bridge" namespace="$(var run_namespace)" output="screen" launch-prefix="$(var exit_with_launch)" on_exit="shutdown">
    <param name="config_file" value="$(find-pkg-share robonav_adv)/config/gazebo/bridge.yaml"/>
  </node>
</launch>
