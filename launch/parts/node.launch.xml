<launch>
  <!-- One node. It receives every argument, and uses those that it declares. -->
  <node pkg="robonav_adv" exec="$(var executable)" namespace="$(var run_namespace)" output="screen">
    <param from="$(find-pkg-share robonav_adv)/launch/parts/arguments.yaml" allow_substs="true"/>
    <param from="$(var params_file)"/>
  </node>
</launch>
