"""Builds ONNX graphs node by node, and runs them in onnxruntime as an independent reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class GraphBuilder:
    """A graph whose input, `ranges`, is (batch_size, 24). `seed` determines its weights."""

    def __init__(self, seed=0, opset=17, batch_size="frames"):
        self.rng = np.random.default_rng(seed)
        self._opset, self._batch_size = opset, batch_size
        self._nodes, self._constants = [], []

    def add_node(self, operator, *inputs, **attributes):
        """Return the output name. An input is a tensor name or a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"tensor{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_linear(self, source, input_width, output_width, scale=1.0):
        weight = self.rng.normal(size=(input_width, output_width)) * scale / input_width**0.5
        return self.add_node("Gemm", source, weight, self.rng.normal(size=output_width) / 10)

    def add_hidden_layer(self):
        """Return 8 ReLU units on the centered readings."""
        return self.add_node("Relu", self.add_linear(self.add_node("Sub", "ranges", 2.0), 24, 8))

    def save(self, path, *output_names):
        shape = [self._batch_size, 24]
        inputs = [helper.make_tensor_value_info("ranges", TensorProto.FLOAT, shape)]
        outputs = [onnx.ValueInfoProto(name=name) for name in output_names]
        graph = helper.make_graph(self._nodes, "test", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid("ai.onnx.ml", 1)]
        opsets.append(helper.make_opsetid("com.microsoft", 1))
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path

    def _add_constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name


def start_session(source):
    """Return a single-threaded onnxruntime session for the path or bytes `source`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(source, options)


def compute_reference_decisions(path, frames):
    """Return the decision in the first output, one frame per call, or -1 if it is not finite."""
    session = start_session(path)
    input_name = session.get_inputs()[0].name
    outputs = np.array([session.run(None, {input_name: f[None]})[0].ravel() for f in frames])
    if outputs.shape[1] == 1:
        return outputs[:, 0].round().astype(int)
    return np.where(np.isfinite(outputs).all(axis=1), outputs.argmax(axis=1), -1)
