# A ROBOTIS TurtleBot3 Burger with the LDS-01 lidar. docs/your-robot.md describes the keys.
format: 1
name: TurtleBot3 Burger
# The maker's turning radius. The top speeds are 0.22 m/s and 2.84 rad/s.
radius: 0.105
rate: 5
min_range: 0.12
max_range: 3.5
# Position and noise are those of the maker's Gazebo model.
lidar: {count: 360, first_degrees: 0, last_degrees: 359, position: [-0.032, 0], noise: 0.01}
topic: /scan
odometry_topic: /odom
goal_topic: /goal_pose
velocity_topic: /cmd_vel
# The base takes TwistStamped from Jazzy on. Set this to false on Humble.
velocity_stamped: true
