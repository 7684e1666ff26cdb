# A goal-seeking policy for the robot turtlebot3_burger. tools/train_navigator.py trains its network.
format: 1
network: navigator.onnx
inputs:
  observation:
  # Every fifth beam, twice: 1 at contact and 0 from 0.8 m, then -0.5 to 0.5 over the whole range.
  - {source: ranges, beams: 1-360/5, scale: -1.25, offset: 1, clip: [0, 1]}
  - {source: ranges, beams: 1-360/5, scale: 0.28, offset: -0.5}
  - {source: goal_distance, scale: 0.5, offset: -1, clip: [-1, 2]}
  - {source: goal_angle_cos, scale: 2}
  - {source: goal_angle_sin, scale: 2}
output: action
action:
  linear: {index: 0, scale: 0.11, offset: 0.11}
  angular: {index: 1, scale: 1.5}
