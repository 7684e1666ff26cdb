<launch>
  <!-- A table or bag through the nodes. The run ends with the recording. -->
  <arg name="recording" description="The table or bag to replay."/>
  <!-- begin arguments replay -->
  <arg name="robot" default="scitos_g5" description="Robot file or built-in robot."/>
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
  <arg name="attack" default="worst" description="Attacks, such as fgsm,jam+pgd:steps=10."/>
  <arg name="attack_model" default="" description="Transfer attacks from this model."/>
  <arg name="seed" default="0" description="The random seed."/>
  <arg name="unit" default="m" description="Unit of a table's readings."/>
  <arg name="label_codes" default="" description="Action for each numeric label, such as 1=Move-Forward,2=Sharp-Right-Turn."/>
  <arg name="out" default="" description="The run directory; default: a new one under runs/."/>
  <arg name="overwrite" default="false" description="Replace a previous run's files in that directory."/>
  <arg name="step_frames" default="" description="Frames per epsilon; default: one pass, or 10 s."/>
  <arg name="rate" default="" description="Speed relative to real time; unlimited if unset."/>
  <arg name="record" default="false" description="Record a bag in the output directory."/>
  <arg name="proved_margin" default="false" description="Publish each certified radius."/>
  <arg name="run_name" default="" description="The last part of the nodes' namespace; default: a unique name."/>
  <!-- end -->
  <arg name="params_file" default="$(find-pkg-share robonav_adv)/config/nodes.yaml" description="Additional node parameters."/>

  <let name="run_type" value="replay"/>
  <let name="other_nodes" value="replay"/>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/pipeline.launch.xml"/>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="replay"/></include>
</launch>
