# Sized so that its median reading is that of the UCI recording. The outer corner makes a wall
# follower use all its actions.
name: L-shaped room
outline: [[0, 0], [0, 4.6], [2.8, 4.6], [2.8, 2.8], [4.6, 2.8], [4.6, 0]]
