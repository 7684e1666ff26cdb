<launch>
  <!-- The nodes that all run types share. The including file sets "run_type" and "other_nodes". -->
  <!-- A missing program fails here, before any process starts. -->
  <let name="rviz_executable" value="$(exec-in-pkg rviz2 rviz2)" if="$(var rviz false)"/>
  <!-- launch does not end its processes on SIGTERM, so each node monitors launch and the other nodes. -->
  <set_env name="ROBONAV_ADV_PARENT" value="$(eval '__import__(\'os\').getpid()')"/>
  <let name="other_nodes" value="$(var other_nodes),filter" unless="$(eval '$(var filter_window) == 1')"/>
  <let name="other_nodes" value="$(var other_nodes),decision" unless="$(var controller false)"/>
  <let name="other_nodes" value="$(var other_nodes),controller" if="$(var controller false)"/>
  <let name="other_nodes" value="$(var other_nodes),view" if="$(var rviz false)"/>
  <set_env name="ROBONAV_ADV_NODES" value="sonar,attack,control,monitor,$(var other_nodes)"/>
  <let name="exit_with_launch" value="setpriv --pdeathsig INT"/>
  <let name="run_name" value="$(eval '\'$(var run_name)\' or \'run_\' + __import__(\'secrets\').token_hex(3)')"/>
  <let name="run_namespace" value="/robonav_adv/$(var run_type)/$(var run_name)"/>
  <!-- Time for the monitor to complete the output directory after Ctrl-C. -->
  <let name="sigkill_timeout" value="60"/>
  <set_env name="ROS_AUTOMATIC_DISCOVERY_RANGE" value="LOCALHOST" unless="$(eval '\'$(var run_type)\' == \'live\'')"/>
  <set_env name="ROS_LOCALHOST_ONLY" value="1" if="$(eval '\'$(var run_type)\' != \'live\' and \'$(env ROS_DISTRO none)\' == \'humble\'')"/>

  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="sonar"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="attack"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml" unless="$(eval '$(var filter_window) == 1')"><arg name="executable" value="filter"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml" unless="$(var controller false)"><arg name="executable" value="decision"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml" if="$(var controller false)"><arg name="executable" value="controller"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="control"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml"><arg name="executable" value="monitor"/></include>
  <include file="$(find-pkg-share robonav_adv)/launch/parts/node.launch.xml" if="$(var rviz false)"><arg name="executable" value="view"/></include>
  <node pkg="rviz2" exec="rviz2" namespace="$(var run_namespace)" args="-d $(find-pkg-share robonav_adv)/config/rings.rviz" launch-prefix="$(var exit_with_launch)" if="$(var rviz false)"/>
</launch>
