"""The files in which an ONNX file stores its weights."""

from pathlib import Path

import onnx


def list_external_files(path: Path) -> list[Path]:
    """Return the external weight files of the valid ONNX file at `path`, in sorted order."""
    graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({path.parent / entry.value for entry in entries if entry.key == "location"})
