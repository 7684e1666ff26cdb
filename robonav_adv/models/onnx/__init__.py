"""ONNX import (`reader.read_onnx`, `network.read_network`) and export (`writer.to_onnx`).

`tracing`, `conversion` and `interpreter` convert a graph to operators, which run in NumPy.
`layer_chain` lowers those of a fully connected classifier to the layers of a `Dense` model.
`runner` (classifiers) and `runtime_network` (policies) execute any graph in onnxruntime.
"""
