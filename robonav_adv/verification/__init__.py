"""Neural network verification: proofs that no perturbation within a threat changes a decision.

The algorithms are those of α,β-CROWN, in NumPy. Unless a docstring states otherwise, the first axis
of every array is a batch of independent problems (`rows`), and `hidden units` is the concatenation
of all layers but the last.
"""

from robonav_adv.verification.certified_radius import compute_certified_radius
from robonav_adv.verification.network import validate_verifiable

__all__ = ["compute_certified_radius", "validate_verifiable"]
