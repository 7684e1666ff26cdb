"""The parts of a closed-loop experiment: its tasks, their schedule and executors, and results."""
