"""Adam with gradient clipping and the all-reduce, in a form that compiles with the loss."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rollforge.common.errors import require
from rollforge.common.migrations.checkpoints import with_named_moments
from rollforge.common.ranks import mean_over_ranks

_MOMENTS = ("exp_avg", "exp_avg_sq")
_CORRECTIONS = ("exp_avg_weight", "exp_avg_sq_weight")


def require_losses(*losses: object) -> None:
    """Refuse what a user's override returned in place of a loss."""
    for loss in losses:
        cause = "does its method lack a `return`?" if loss is None else "compute it with torch alone"
        require(isinstance(loss, Tensor), f"a loss must be a tensor, but is a {type(loss).__name__}: {cause}")


class _Group(dict[str, Any]):
    """A parameter group whose `lr` reaches the tensor that a step reads, whoever assigns it."""

    rate: Tensor | None = None

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        if name == "lr" and self.rate is not None:
            self.rate.fill_(value)


class Adam(torch.optim.Optimizer):
    """`torch.optim.Adam` on one flat gradient, in two phases: `gradients`, then `apply`.

    All that changes is a tensor updated in place, the learning rate included, so one traced graph
    serves a whole run. Make it once the parameters are on their device. Frozen ones are left out, and
    one that is frozen later stands still.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        max_grad_norm: float | None = None,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self.parameters = [each for each in parameters if each.requires_grad]
        super().__init__(self.parameters, {"lr": learning_rate})
        self.max_grad_norm = max_grad_norm
        self.eps = eps
        self.betas = betas
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self.names = [f"parameter {index}" for index in range(len(self.parameters))]
        """What each parameter's moments are stored under. `store_by_name` gives their real names."""
        self.declared: list[str] = []
        """The names of all of the owner's parameters, in the order in which it declares them."""
        first = self.parameters[0]
        self.tensors = {
            "exp_avg": first.new_zeros(sum(self._sizes)),
            "exp_avg_sq": first.new_zeros(sum(self._sizes)),
            "exp_avg_weight": first.new_zeros(()),  # 1 - beta^t, the bias correction
            "exp_avg_sq_weight": first.new_zeros(()),
            "learning_rate": first.new_tensor(learning_rate),
        }
        group = _Group(self.param_groups[0])
        group.rate = self.tensors["learning_rate"]
        self.param_groups = [group]

    def set_learning_rate(self, learning_rate: float) -> None:
        self.param_groups[0]["lr"] = learning_rate

    def gradients(self, loss: Tensor) -> Tensor:
        """Return the loss's gradient for our parameters alone, flat and averaged over ranks."""
        require_losses(loss)
        require(
            loss.numel() == 1, f"a loss must be one number, but has shape {list(loss.shape)}: take its mean"
        )
        free = [each for each in self.parameters if each.requires_grad]
        found = iter(
            torch.autograd.grad(loss, free, retain_graph=True, materialize_grads=True) if free else ()
        )
        parts = [next(found) if each.requires_grad else torch.zeros_like(each) for each in self.parameters]
        return mean_over_ranks(torch.cat([part.reshape(-1) for part in parts]))

    @torch.no_grad()
    def apply(self, gradient: Tensor, gate: Tensor | None = None) -> Tensor:
        """Clip a flat gradient and take one step, unless `gate` is false. Return its norm before clipping."""
        norm = gradient.square().sum().sqrt()
        if self.max_grad_norm is not None:
            gradient = gradient * (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        state = self.tensors
        for name, beta, sample in zip(_MOMENTS, self.betas, (gradient, gradient.square()), strict=True):
            if gate is None:
                state[name].mul_(beta).add_(sample, alpha=1 - beta)
                state[f"{name}_weight"].mul_(beta).add_(1 - beta)
            else:
                for moment, latest in ((state[name], sample), (state[f"{name}_weight"], 1.0)):
                    moment.copy_(torch.where(gate, beta * moment + (1 - beta) * latest, moment))
        denominator = (state["exp_avg_sq"] / state["exp_avg_sq_weight"]).sqrt() + self.eps
        change = state["exp_avg"] / denominator * (state["learning_rate"] / state["exp_avg_weight"])
        change = change if gate is None else torch.where(gate, change, 0.0)
        parts = zip(self.parameters, change.split(self._sizes), strict=True)
        changes: dict[Tensor, Tensor] = {x: part.view_as(x) for x, part in parts if x.requires_grad}
        if changes:
            torch._foreach_sub_(list(changes), list(changes.values()))
        return norm

    def minimize(self, loss: Tensor, gate: Tensor | None = None) -> Tensor:
        """Take one step down a loss, unless `gate` is false. Return the gradient's norm."""
        return self.apply(self.gradients(loss), gate)

    def _moments(self) -> dict[str, dict[str, Tensor]]:
        """Return views of the flat moments, by parameter name."""
        parts = {moment: self.tensors[moment].split(self._sizes) for moment in _MOMENTS}
        return {
            name: {moment: parts[moment][index].view_as(parameter) for moment in _MOMENTS}
            for index, (name, parameter) in enumerate(zip(self.names, self.parameters, strict=True))
        }

    def state_dict(self) -> dict[str, Any]:
        group = {"lr": self.param_groups[0]["lr"]} | {name: self.tensors[name] for name in _CORRECTIONS}
        return {"state": self._moments(), "param_groups": [group]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the moments. The rate stays as configured, so that a resume can change it."""
        state_dict = with_named_moments(
            state_dict, dict(zip(self.names, self._sizes, strict=True)), self.declared
        )
        own = self._moments()
        stored = state_dict["state"]
        _require_same_names(stored, own)
        for name, moments in own.items():
            for moment, tensor in moments.items():
                tensor.copy_(stored[name][moment].view_as(tensor))
        for name in _CORRECTIONS:
            self.tensors[name].copy_(state_dict["param_groups"][0][name])


def _require_same_names(stored: Iterable[str], own: Iterable[str]) -> None:
    differing = sorted(set(stored) ^ set(own))
    require(
        not differing,
        f"an optimiser has other parameters than it had in the checkpoint: {', '.join(differing[:5])}",
    )


def store_by_name(optimizer: torch.optim.Optimizer, owner: nn.Module) -> None:
    """Key an optimiser's state by `owner`'s names for its parameters, so that their order may change."""
    declared = dict(owner.named_parameters(remove_duplicate=False))
    known = {id(declared[name]): name for name in sorted(declared)}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    names = [known.get(id(parameter), f"parameter {index}") for index, parameter in enumerate(parameters)]
    if isinstance(optimizer, Adam):
        optimizer.names = names
        optimizer.declared = list(declared)
        return

    def to_names(_: object, state: dict[str, Any]) -> dict[str, Any]:
        return state | {"state": {names[index]: own for index, own in state["state"].items()}}

    def to_places(_: object, state: dict[str, Any]) -> dict[str, Any]:
        places = {name: index for index, name in enumerate(names)}
        return state | {"state": {places.get(key, key): own for key, own in state["state"].items()}}

    optimizer.register_state_dict_post_hook(to_names)
    optimizer.register_load_state_dict_pre_hook(to_places)
