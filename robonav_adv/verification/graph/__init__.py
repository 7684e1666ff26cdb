"""Sound bounds on the outputs of an operator graph, with one relaxation for each operator.

Bounds on a value are (frames, size). Backward coefficients are (frames, objectives, size), where an
objective is one linear function to bound from below. As in `crown`, all arithmetic is float64, and
each operator's result has an additive error that covers every float32 evaluation.
"""
