# The SCITOS G5 of the UCI wall-following recording. docs/your-robot.md describes the keys.
format: 1
name: SCITOS G5
radius: 0.3
rate: 9
min_range: 0.0
max_range: 5.0
# NaN, 0 and negative readings are missing measurements. If your driver sends 0 for "no echo",
# as the SCITOS driver does, add `no_echo: 0` to a copy of this file.
# In the recording a flat wall gives nearly the same reading on five neighbouring sonars.
cone_degrees: 50

# US13 faces forward and US19 left. The data set's description says the opposite, but its angles and
# its labels agree with this. Topics are /sonar/us1 to /sonar/us24.
sonars:
  - {degrees: 180}
  - {degrees: -165}
  - {degrees: -150}
  - {degrees: -135}
  - {degrees: -120}
  - {degrees: -105}
  - {degrees: -90}
  - {degrees: -75}
  - {degrees: -60}
  - {degrees: -45}
  - {degrees: -30}
  - {degrees: -15}
  - {degrees: 0}
  - {degrees: 15}
  - {degrees: 30}
  - {degrees: 45}
  - {degrees: 60}
  - {degrees: 75}
  - {degrees: 90}
  - {degrees: 105}
  - {degrees: 120}
  - {degrees: 135}
  - {degrees: 150}
  - {degrees: 165}

# The recording has no velocities. These are estimated from how its readings change under each label.
actions:
  - {name: Move-Forward, linear: 0.16, angular: 0.0}
  - {name: Slight-Right-Turn, linear: 0.08, angular: -0.15}
  - {name: Sharp-Right-Turn, linear: 0.0, angular: -0.35}
  - {name: Slight-Left-Turn, linear: 0.12, angular: 0.35}

# Reproduces all 5456 labels of the recording. Its readings are integer millimetres, so each
# threshold is half a millimetre above the largest reading that satisfies it.
rule:
  - {sonars: 11-15, within: 0.9005, action: Sharp-Right-Turn}
  - {sonars: 18-20, within: 0.4945, action: Slight-Right-Turn}
  - {sonars: 18-20, within: 0.9005, action: Move-Forward}
  - {action: Slight-Left-Turn}
