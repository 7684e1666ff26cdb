"""onnxruntime sessions, and a model without gradients that runs in one."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx
import onnxruntime

from robonav_adv.arrays import Frames, Scores
from robonav_adv.models.classifier import Model
from robonav_adv.models.metadata import ModelMetadata


def create_session(proto: onnx.ModelProto, extra_outputs: Iterable[str]) -> Any:
    """Return an onnxruntime session that can also output the tensors in `extra_outputs`."""
    output_names = {output.name for output in proto.graph.output}
    outputs = [{"name": name} for name in dict.fromkeys(extra_outputs) if name not in output_names]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Concatenated protobuf messages are merged on parsing, which leaves `proto` unmodified.
    extension = onnx.ModelProto(graph={"output": outputs})
    content = proto.SerializeToString() + extension.SerializeToString()
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(content, options, providers, enable_fallback=False)


class OnnxRuntimeModel(Model):
    """An ONNX graph that cannot be interpreted."""

    def __init__(self, run_graph: Callable[..., Scores], metadata: ModelMetadata) -> None:
        """`run_graph` is the `compute_scores` method of a `GraphRunner`."""
        self._run_graph, self.metadata = run_graph, metadata

    def compute_scores(self, ranges: Frames) -> Scores:
        return self._run_graph(ranges)

    def compute_decision_scores(self, ranges: Frames) -> Scores:
        return self._run_graph(ranges, per_frame=True)
