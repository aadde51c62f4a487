"""How well a learned reward agrees with the true one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rollforge.common.io.files import replacing
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.modules.callbacks.reward.snippets import Snippets, rank_correlation, snippet_returns

Reward = Callable[[Tensor], Tensor]
Points = list[tuple[float, float]]
"""Each episode's true and learned return."""

SEGMENT_STEPS = 50
_HOLDOUT_PAIRS = 1000


def return_points(reward: Reward, episodes: list[Demonstration]) -> Points:
    return [
        (each.true_return, reward(torch.from_numpy(each.observations)).sum().item())
        for each in episodes
        if each.true_return is not None
    ]


def segment_correlation(reward: Reward, episodes: list[Demonstration]) -> float | None:
    """Correlate learned and true sums over segments of one length: whole episodes would measure survival."""
    known = [(each.observations, each.rewards) for each in episodes if each.rewards is not None]
    if not known:
        return None
    steps = min(SEGMENT_STEPS, max(len(rewards) for _, rewards in known))

    def sums(values: list[Tensor]) -> Tensor:
        return torch.cat([each[: len(each) // steps * steps].view(-1, steps).sum(1) for each in values])

    learned = [reward(torch.from_numpy(observations)) for observations, _ in known]
    return rank_correlation(sums(learned), sums([torch.from_numpy(rewards) for _, rewards in known]))


def assess(
    reward: Reward, train: list[Demonstration], held_out: list[Demonstration], snippets: Snippets | None
) -> dict[str, Any]:
    """Return the figures and points of a reward, as plain data. `snippets` cuts the held-out episodes."""
    accuracy = None
    if snippets:
        observations, inside = snippets.gather(
            snippets.draw(_HOLDOUT_PAIRS, torch.Generator().manual_seed(0))
        )
        returns = snippet_returns(torch.cat([reward(block) for block in observations.split(100)]), inside)
        accuracy = (returns[:, 1] > returns[:, 0]).float().mean().item()
    known = torch.tensor([(e.rank, e.true_return) for e in train + held_out if e.true_return is not None])
    figures = {
        "reward_rank_correlation": segment_correlation(reward, held_out),
        "reward_holdout_accuracy": accuracy,
        "best_demo_return": known[:, 1].max().item() if len(known) else None,
        "demo_rank_correlation": rank_correlation(*known.T) if len(known) else None,
    }
    return {
        "figures": figures,
        "train": return_points(reward, train),
        "held_out": return_points(reward, held_out),
    }


def plot(path: Path, assessment: dict[str, Any], unseen: Points) -> None:
    from matplotlib.figure import Figure

    best, correlation = (assessment["figures"][k] for k in ("best_demo_return", "reward_rank_correlation"))
    better = [point for point in unseen if best is not None and point[0] > best]
    groups = [
        ("demonstrations, trained on", assessment["train"], "o", "tab:blue"),
        ("demonstrations, held out", assessment["held_out"], "s", "tab:cyan"),
        ("unseen, better than any demonstration", better, "^", "tab:red"),
        ("unseen, other", [point for point in unseen if point not in better], "x", "tab:gray"),
    ]
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for label, points, marker, colour in groups:
        if points:
            axes.scatter(
                [x for x, _ in points],
                [y for _, y in points],
                24,
                colour,
                marker=marker,
                label=label,
                alpha=0.75,
            )
    if best is not None:
        axes.axvline(best, color="black", linestyle=":", linewidth=1, label="best demonstration")
    detail = "" if correlation is None else f" (held-out segments: rank correlation {correlation:.2f})"
    axes.set(xlabel="true return", ylabel="learned return")
    axes.set_title(f"Learned reward{detail}", fontsize=11)
    axes.legend(fontsize=9)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=130)
