"""A network with named inputs and outputs, as a policy file refers to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType

from robonav_adv.arrays import Frames, Scores

Tensors = Mapping[str, Frames]
"""Named float32 (batch, size) arrays. A row is the flattened tensor of a batch of one."""


class Network(ABC):
    """A pure function of `Tensors` whose rows are independent."""

    input_sizes: Mapping[str, int]
    output_sizes: Mapping[str, int]
    integer_outputs: frozenset[str] = frozenset()
    """The outputs that the network declares as integers. They have no gradient."""
    score_outputs: Mapping[str, str] = MappingProxyType({})
    """For an output that is the argmax or the softmax of logits: the output with these logits."""

    @abstractmethod
    def compute_outputs(self, inputs: Tensors) -> Tensors:
        """Return every output for `inputs`, which has every input."""


class DifferentiableNetwork(Network):
    """A network that also provides gradients."""

    @abstractmethod
    def compute_vjp(
        self, inputs: Tensors, output_name: str, input_names: tuple[str, ...] | None = None
    ) -> tuple[Scores, Callable[[Scores], Tensors]]:
        """Return one (batch, size) output, and its vector-Jacobian product.

        The product maps a (..., batch, size) output gradient to the gradient of each input in
        `input_names`, by default of every input.
        """
