"""Selection of the ONNX graph outputs that hold the decision and the scores."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from robonav_adv.errors import InputError

RESHAPE_OPERATORS = frozenset({"Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"})
LOOKUP_OPERATORS = frozenset({"Gather", "GatherND", "ArrayFeatureExtractor"})
_DECISION_OPERATORS = ("ArgMax", "Greater")


class OutputSelection(NamedTuple):
    """Names of the tensors that define a graph's decision. At least one is not None."""

    decision: str | None
    """One class index or label per frame."""
    scores: str | None
    """One score per class, or the probability of the second of two classes."""
    class_count: int

    @property
    def primary_name(self) -> str:
        return self.decision or self.scores or ""


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}


class GraphIndex:
    """Finds the node that computes a tensor."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self.producers = {name: node for node in graph.node for name in node.output if name}
        self.output_names = [self._skip_zipmap(output.name) for output in graph.output]

    def find_source(self, name: str, skipped: Collection[str] = ()) -> onnx.NodeProto:
        """Return the producer of `name`, ignoring casts, reshapes and the `skipped` lookups.

        The node is empty if `name` is an input or an initializer.
        """
        for _ in self._graph.node:
            node = self.producers.get(name)
            if node is None or not node.input:
                break
            if node.op_type in RESHAPE_OPERATORS or node.op_type == "Cast":
                name = node.input[0]
            elif node.op_type in skipped:
                name = node.input[-1]
            else:
                return node
        return onnx.NodeProto()

    def find_decision_input(self, name: str) -> str | None:
        """Return the tensor whose argmax or comparison gives `name`, if there is one."""
        node = self.find_source(name, LOOKUP_OPERATORS)
        return str(node.input[0]) if node.op_type in _DECISION_OPERATORS else None

    def find_hidden_scores(self, name: str) -> str | None:
        """Return the input of an ArgMax upstream of `name`, which hides non-finite values."""
        for _ in self._graph.node:
            node = self.producers.get(name)
            if node is None or not node.input:
                break
            if node.op_type in ("ArgMax", "ArgMin", "Hardmax"):
                return str(node.input[0])
            computed = [source for source in node.input if self.find_source(source).input]
            name = next(iter(computed), "")
        return None

    def read_labels(self) -> list[Any]:
        """Return the class names or codes that the graph lists, in the order of its scores."""
        try:
            for node in self._graph.node:
                for key, values in get_attributes(node).items():
                    if key.startswith("classlabels_") and values:
                        return [v.decode() if isinstance(v, bytes) else v for v in values]
            for name in filter(self.find_decision_input, self.output_names):
                node = self.find_source(name)
                labels = self._read_table(node) if node.op_type in LOOKUP_OPERATORS else []
                # A Gather table of class indices maps scores to classes. It does not name them.
                is_index_table = set(labels) == set(range(len(set(labels))))
                if labels and (node.op_type == "ArrayFeatureExtractor" or not is_index_table):
                    return labels
        except (ValueError, TypeError, IndexError, KeyError) as error:
            raise InputError(f"corrupt class labels in the ONNX graph: {error}") from None
        return []

    def select_outputs(
        self, samples: Mapping[str, np.ndarray], labels: list[Any], class_count: int
    ) -> OutputSelection:
        """Select from `samples`, the flat tensors of one frame. `class_count` is 0 if unknown."""
        class_count = len(labels) or class_count
        scalars = [name for name in self.output_names if samples[name].size == 1]
        floats = [name for name in self.output_names if samples[name].dtype.kind == "f"]
        vectors = [name for name in floats if name not in scalars]
        matching = [name for name in vectors if samples[name].size == class_count]
        candidates = []
        for name in scalars:
            if source := self.find_decision_input(name):
                is_lookup = self.find_source(name).op_type in LOOKUP_OPERATORS
                count = class_count if is_lookup and class_count else max(samples[source].size, 2)
                candidates.append(OutputSelection(name, source, count))
        integers = [name for name in scalars if name not in floats and (labels or not matching)]
        scores_name = next(iter(matching or floats), None)
        candidates += [OutputSelection(name, scores_name, class_count) for name in integers]
        candidates += [OutputSelection(None, name, samples[name].size) for name in vectors]
        sigmoids = [name for name in scalars if self.find_source(name).op_type == "Sigmoid"]
        candidates += [OutputSelection(None, name, 2) for name in sigmoids]
        if not candidates:
            sizes = {name: samples[name].size for name in self.output_names}
            raise ValueError(
                f"its outputs have the sizes {sizes} per frame, and none is a score vector, a "
                "class index or label, or the sigmoid output of a binary classifier"
            )
        return next((c for c in candidates if c.class_count == class_count), candidates[0])

    def _skip_zipmap(self, name: str) -> str:
        node = self.find_source(name)
        return str(node.input[0]) if node.op_type == "ZipMap" else name

    def _read_table(self, lookup: onnx.NodeProto) -> list[Any]:
        tensors = [tensor for tensor in self._graph.initializer if tensor.name == lookup.input[0]]
        producer = self.producers.get(lookup.input[0])
        if producer and producer.op_type == "Constant":
            tensors += [entry.t for entry in producer.attribute if entry.name == "value"]
        return list(numpy_helper.to_array(tensors[0]).ravel().tolist()) if tensors else []
