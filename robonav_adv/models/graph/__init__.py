"""Networks in NumPy: a chain of dense layers, and a general operator graph with its executor."""
