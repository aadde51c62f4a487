"""Adam with gradient clipping and the all-reduce, in a form that compiles with the loss."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rollforge.common.ranks import mean_over_ranks


class Adam(torch.optim.Optimizer):
    """`torch.optim.Adam` on one flat gradient, in two phases: `gradients`, then `apply`.

    All that changes is a tensor updated in place, the learning rate included, so one traced graph
    serves a whole run. Make it once the parameters are on their device.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        max_grad_norm: float | None = None,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self.parameters = list(parameters)
        super().__init__(self.parameters, {"lr": learning_rate})
        self.max_grad_norm, self.eps, self.betas = max_grad_norm, eps, betas
        self._sizes = [parameter.numel() for parameter in self.parameters]
        first = self.parameters[0]
        self.tensors = {
            "exp_avg": first.new_zeros(sum(self._sizes)),
            "exp_avg_sq": first.new_zeros(sum(self._sizes)),
            "exp_avg_weight": first.new_zeros(()),  # 1 - beta^t, the bias correction
            "exp_avg_sq_weight": first.new_zeros(()),
            "learning_rate": first.new_tensor(learning_rate),
        }

    def set_learning_rate(self, learning_rate: float) -> None:
        self.param_groups[0]["lr"] = learning_rate
        self.tensors["learning_rate"].fill_(learning_rate)

    def gradients(self, loss: Tensor) -> Tensor:
        """Return the loss's gradient for our parameters alone, flat and averaged over ranks."""
        parts = torch.autograd.grad(loss, self.parameters, retain_graph=True, materialize_grads=True)
        return mean_over_ranks(torch.cat([part.reshape(-1) for part in parts]))

    @torch.no_grad()
    def apply(self, gradient: Tensor) -> Tensor:
        """Clip a flat gradient and take one step. Return its norm before clipping."""
        norm = gradient.square().sum().sqrt()
        if self.max_grad_norm is not None:
            gradient = gradient * (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        state = self.tensors
        for name, beta, sample in zip(
            ("exp_avg", "exp_avg_sq"), self.betas, (gradient, gradient.square()), strict=True
        ):
            state[name].mul_(beta).add_(sample, alpha=1 - beta)
            state[f"{name}_weight"].mul_(beta).add_(1 - beta)
        spread = (state["exp_avg_sq"] / state["exp_avg_sq_weight"]).sqrt() + self.eps
        change = state["exp_avg"] / spread * (state["learning_rate"] / state["exp_avg_weight"])
        for parameter, part in zip(self.parameters, change.split(self._sizes), strict=True):
            parameter.sub_(part.view_as(parameter))
        return norm

    def minimize(self, loss: Tensor) -> Tensor:
        """Take one step down a loss. Return the gradient's norm."""
        return self.apply(self.gradients(loss))

    def state_dict(self) -> dict[str, Any]:
        moments = {name: tensor for name, tensor in self.tensors.items() if name != "learning_rate"}
        return {"state": {0: moments}, "param_groups": [{"lr": self.param_groups[0]["lr"]}]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the moments. The rate stays as configured, so that a resume can change it."""
        for name, tensor in state_dict["state"][0].items():
            self.tensors[name].copy_(tensor)
