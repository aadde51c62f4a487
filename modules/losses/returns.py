"""Targets and advantages. Time is the last axis."""

import torch
from torch import Tensor


def discount_for(time_limit: int | None, given: float | None = None, least: float = 0.98) -> float:
    """Return the `given` gamma, or else one whose horizon is a fifth of an episode, from `least` to 0.995."""
    if given is not None:
        return given
    return min(max(1 - 5 / time_limit, least), 0.995) if time_limit else 0.995


def td_target(reward: Tensor, next_value: Tensor, terminated: Tensor, gamma: float | Tensor) -> Tensor:
    """Return r + gamma * V(s'). A time limit still bootstraps: the task could have continued."""
    return reward + gamma * next_value.masked_fill(terminated, 0.0)


def fold_window(window: dict[str, Tensor], gamma: float) -> dict[str, Tensor]:
    """Turn consecutive transitions, [n, ...], into one n-step transition each. Here time comes first.

    A window ends with its first step that is not `continues`, which gives `terminated` and every
    field whose name starts with `next_`. After m steps, `discount` is gamma^m.
    """
    folded = {name: values[0] for name, values in window.items()}
    going, discount = folded.pop("continues"), torch.full_like(folded["reward"], gamma)
    for step in range(1, len(window["reward"])):
        folded["reward"] = folded["reward"] + torch.where(going, discount * window["reward"][step], 0.0)
        for name in (name for name in folded if name == "terminated" or name.startswith("next_")):
            later = window[name][step]
            folded[name] = torch.where(
                going.view(*going.shape, *[1] * (later.ndim - going.ndim)), later, folded[name]
            )
        discount, going = torch.where(going, gamma * discount, discount), going & window["continues"][step]
    return folded | {"discount": discount}


def discounted_sum(terms: Tensor, discount: Tensor) -> Tensor:
    """Return y with y_t = terms_t + discount_t * y_{t+1}, and 0 after the last step.

    Each pass doubles the span that is summed, so T steps take log2(T) passes.
    """
    total, discount = terms.clone(), discount.clone()
    span = 1
    while span < total.shape[-1]:
        total[..., :-span] += discount[..., :-span] * total[..., span:]
        discount[..., :-span] = discount[..., :-span] * discount[..., span:]
        span *= 2
    return total


def generalized_advantage(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return GAE (Schulman et al. 2016), all tensors [B, T].

    `next_value` is that of the true next observation, so the sum stops at every episode's end,
    and only termination drops the bootstrap.
    """
    error = td_target(reward, next_value, terminated, gamma) - value
    discount = torch.full_like(error, gamma * gae_lambda).masked_fill(terminated | truncated, 0.0)
    return discounted_sum(error, discount)


def explained_variance(prediction: Tensor, target: Tensor) -> Tensor:
    """Return 1 for a perfect prediction, and 0 for one no better than a constant."""
    return 1 - (target - prediction).var(correction=0) / (target.var(correction=0) + 1e-8)


def soft_lambda_returns(
    reward: Tensor, next_q: Tensor, next_bonus: Tensor, ended: Tensor, gamma: float, return_lambda: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return MBSAC's critic targets y, its returns G, and which steps happened. Here time comes first.

    Args:
        reward: r_t, [T, N].
        next_q: Q(s_{t+1}, a_{t+1}).
        next_bonus: The entropy bonus h_{t+1} of that action. The first step has none.
        ended: Whether the rollout has terminated by the end of step t.
        gamma: The discount.
        return_lambda: y_t = r_t + gamma * (lambda * G_{t+1} + (1 - lambda) * V_{t+1}), where
            V = Q + h and G = y + h. A critic learns y: its own step's bonus is added where it is used.
    """
    targets: list[Tensor] = []
    for t in reversed(range(len(reward))):
        ahead = torch.lerp(next_q[t], targets[0], return_lambda) if targets else next_q[t]
        targets.insert(0, td_target(reward[t], ahead + next_bonus[t], ended[t], gamma))
    target = torch.stack(targets)
    bonus = torch.cat([torch.zeros_like(next_bonus[:1]), next_bonus[:-1]])
    alive = torch.cat([torch.ones_like(ended[:1]), ~ended[:-1]])
    return target, target + bonus, alive
