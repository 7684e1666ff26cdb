# Corners in metres. docs/simulation.md describes the keys.
name: rectangle
outline: [[0, 0], [0, 4.5], [6, 4.5], [6, 0]]
