# Compares the built-in models. `robonav-adv download` fetches the recording.
models: [standard, robust, accurate]
experiments:
  every sonar:
    kind: evaluate
    recordings: [sensor_readings_24.data]
    attacks: [worst]
    epsilon: [0.01, 0.02, 0.05, 0.1, 0.2, 0.3]
  two sonars:
    kind: evaluate
    recordings: [sensor_readings_24.data]
    attacks: [worst]
    epsilon: [0.1, 0.3]
    threats: [{max_sonars: 2}]
  physical:
    kind: evaluate
    recordings: [sensor_readings_24.data]
    attacks: [spoof, jam, absorb, crosstalk, freeze, delay]
    seeds: [0, 1, 2]
  proofs:
    kind: verify
    recordings: [sensor_readings_24.data]
    epsilon: [0.02, 0.05]
  driving:
    kind: simulate
    attacks: [none, crash]
    epsilon: [0.1, 0.3]
    # The search dominates the run time. `simulate` has more and longer episodes.
    episodes: 20
    duration: 30
