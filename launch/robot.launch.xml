<launch>
  <!-- The nodes on a real robot. It observes only, until its arm service is called. -->
  <!-- begin arguments robot -->
  <arg name="robot" default="scitos_g5" description="The robot file: the ring, its topics and its actions."/>
  <arg name="model" default="standard" description="standard, robust, accurate, rule, FILE.onnx or package.module:function."/>
  <arg name="model_classes" default="" description="The order of the outputs, for a model that does not say."/>
  <arg name="norm" default="linf" description="linf: ε bounds each sonar's error. l2: it bounds their length."/>
  <arg name="sonars" default="" description="The sonars that may be changed, such as 11-15,19; default: all."/>
  <arg name="max_sonars" default="" description="At most this many sonars are changed in a frame."/>
  <arg name="direction" default="both" description="Which way a reading may be moved."/>
  <arg name="target" default="" description="The action to steer toward; default: any other than the clean one."/>
  <arg name="epsilon" default="0.1" description="The attacker's budget in metres."/>
  <arg name="epsilon_scale" default="" description="One factor for each sonar, to give each a budget of its own."/>
  <arg name="filter_window" default="1" description="The model sees each sonar's median over so many frames."/>
  <arg name="attack" default="none" description="The attack, with any settings as in pgd:steps=10."/>
  <arg name="attack_model" default="" description="Aim the attack at this other model, to see whether it transfers."/>
  <arg name="seed" default="0" description="Decides every random choice."/>
  <arg name="step_frames" default="" description="Go on to the next attack or strength after so many frames. By default a replay plays the whole recording at each, and a robot gets 10 s of each."/>
  <arg name="controller" default="false" description="Your own controller steers; the model only aims the attack."/>
  <arg name="max_linear" default="0.5" description="The cap on speed, in m/s."/>
  <arg name="max_angular" default="1" description="The cap on turn rate, in rad/s."/>
  <arg name="duration" default="" description="End after so many seconds."/>
  <arg name="out" default="" description="The run folder; default: a new one under runs/."/>
  <arg name="overwrite" default="false" description="Replace an earlier run's files in that folder."/>
  <arg name="record" default="false" description="Also record the run, to a bag in the run folder."/>
  <arg name="proved_margin" default="false" description="Publish for each decision the error up to which it provably holds."/>
  <arg name="run_name" default="" description="The last part of the nodes' namespace; default: one that no other run has."/>
  <!-- end -->
  <arg name="params_file" default="$(find-pkg-share robonav_adv)/config/nodes.yaml" description="Additional node parameters."/>
  <arg name="rviz" default="false" description="Show the clean frame, the attacked frame and the decision in RViz."/>

  <let name="run_type" value="live"/>
  <let name="other_nodes" value="drive"/>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/pipeline.launch.xml"/>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="drive"/></include>
</launch>
