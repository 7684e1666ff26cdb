# For ros_gz_bridge. The ROS names are relative, so they resolve in the namespace of the run.
- {ros_topic_name: cmd_vel, gz_topic_name: /cmd_vel, ros_type_name: geometry_msgs/msg/Twist, gz_type_name: gz.msgs.Twist, direction: ROS_TO_GZ}
- {ros_topic_name: odom, gz_topic_name: /odom, ros_type_name: nav_msgs/msg/Odometry, gz_type_name: gz.msgs.Odometry, direction: GZ_TO_ROS}
- {ros_topic_name: clock, gz_topic_name: /clock, ros_type_name: rosgraph_msgs/msg/Clock, gz_type_name: gz.msgs.Clock, direction: GZ_TO_ROS}

# LaserScan to Range needs ros_gz 0.244.17 (Humble), 1.0.12 (Jazzy), 2.1.7 (Kilted) or later.
- {ros_topic_name: sonar/us1, gz_topic_name: /sonar/us1, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us2, gz_topic_name: /sonar/us2, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us3, gz_topic_name: /sonar/us3, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us4, gz_topic_name: /sonar/us4, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us5, gz_topic_name: /sonar/us5, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us6, gz_topic_name: /sonar/us6, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us7, gz_topic_name: /sonar/us7, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us8, gz_topic_name: /sonar/us8, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us9, gz_topic_name: /sonar/us9, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us10, gz_topic_name: /sonar/us10, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us11, gz_topic_name: /sonar/us11, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us12, gz_topic_name: /sonar/us12, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us13, gz_topic_name: /sonar/us13, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us14, gz_topic_name: /sonar/us14, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us15, gz_topic_name: /sonar/us15, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us16, gz_topic_name: /sonar/us16, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us17, gz_topic_name: /sonar/us17, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us18, gz_topic_name: /sonar/us18, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us19, gz_topic_name: /sonar/us19, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us20, gz_topic_name: /sonar/us20, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us21, gz_topic_name: /sonar/us21, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us22, gz_topic_name: /sonar/us22, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us23, gz_topic_name: /sonar/us23, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
- {ros_topic_name: sonar/us24, gz_topic_name: /sonar/us24, ros_type_name: sensor_msgs/msg/Range, gz_type_name: gz.msgs.LaserScan, direction: GZ_TO_ROS}
