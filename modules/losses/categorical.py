"""Returns as distributions over `K` evenly spaced atoms (Bellemare et al. 2017)."""

import torch
from torch import Tensor


def mean_of(logits: Tensor, atoms: Tensor) -> Tensor:
    """Return the expected values, [...], of logits [..., K]."""
    return (logits.softmax(-1) * atoms).sum(-1)


def project_onto(atoms: Tensor, values: Tensor, masses: Tensor) -> Tensor:
    """Return the distribution, [N, K], that splits each mass between the two atoms nearest to its value.

    `values` and `masses` are [N, K]. A value beyond the atoms counts as the outermost one.
    """
    last = len(atoms) - 1
    place = ((values - atoms[0]) * (last / (atoms[-1] - atoms[0]))).clamp(0, last)
    below = place.long().clamp(0, last - 1)  # even NaN must give a valid index
    above = masses * (place - below)
    return torch.zeros_like(masses).scatter_add(-1, below, masses - above).scatter_add(-1, below + 1, above)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Return the loss, [...], of logits [..., K] against a distribution."""
    return -(target * logits.log_softmax(-1)).sum(-1)
