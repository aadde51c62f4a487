"""Ranked episodes from a trained run: from its checkpoints in turn, or from one under noise."""

import re
from pathlib import Path

from tqdm import tqdm

from rollforge.common.errors import log, require
from rollforge.common.io import stored_file
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.recording import record
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm


def choose_checkpoints(path: Path, source: DemonstrationSource) -> list[Path]:
    """Return the checkpoints that `source` asks of a run, earliest first, or say which is missing."""
    folder = path / "checkpoints" if (path / "checkpoints").is_dir() else path
    if source.source == "noise":
        return [folder / "last.ckpt" if folder.is_dir() else path]
    require(folder.is_dir(), f"there is no run folder at {path}")
    kept = {
        int(found[1]): each
        for each in folder.iterdir()
        if (found := re.fullmatch(r"step-(\d+)\.ckpt", each.name))
    }
    require(
        kept,
        f"{path} has no kept checkpoints: train it with --run.keep_every, or, if it holds episodes, "
        "set demonstrations.source to files",
    )
    have = f"it has {len(kept)}, from step {min(kept):,} to {max(kept):,}"
    last = max(kept) if source.last is None else source.last
    if source.stride is None:
        steps = sorted(step for step in kept if source.first <= step <= last)
    else:  # a checkpoint comes at the end of the chunk that passes its step
        steps = []
        for wanted in range(source.first or source.stride, last + 1, source.stride):
            near = [step for step in kept if wanted <= step < wanted + source.stride]
            require(near, f"{path} has no checkpoint for step {wanted:,}: {have}")
            steps.append(min(near))
    require(
        len(steps) > 1, f"a ranking needs two checkpoints from step {source.first:,} on, but of {path} {have}"
    )
    return [kept[step] for step in steps]


class Demonstrator:
    """A policy to record in the env of `data`, with the weights of each of `checkpoints` in turn."""

    def __init__(self, checkpoints: list[Path], policy: Algorithm, data: RolloutDataModule) -> None:
        self._checkpoints, self._policy, self._data = checkpoints, policy, data
        theirs, ours = policy.data, data
        for name in ("observation_size", "action_size", "discrete"):
            require(
                getattr(theirs.spec, name) == getattr(ours.spec, name),
                f"{checkpoints[0]} was trained on {theirs.env_id}, whose {name} is not that of {ours.env_id}",
            )

    def record(self, source: DemonstrationSource, seed: int) -> list[Demonstration]:
        policy, episodes = self._policy, []
        levels = sorted(set(source.noise_levels), reverse=True) if source.source == "noise" else [0.0]
        grades = [(path, noise) for path in self._checkpoints for noise in levels]
        policy.generator.manual_seed(seed)
        for rank, (path, noise) in enumerate(
            tqdm(grades, "recording", unit="rank", disable=None, leave=False)
        ):
            checkpoint = stored_file.load(path)
            policy.load_state_dict(checkpoint["state_dict"])
            policy.data.env_steps = stored_file.header(checkpoint)["env_steps"]
            name = f"noise-{noise:g}" if source.source == "noise" else path.stem
            played = record(self._data, policy, source.episodes, seed + rank * source.episodes, name, noise)
            episodes += [each.with_rank(rank) for each in played]
        if source.rank_by == "return":
            known = all(each.true_return is not None for each in episodes)
            require(known, "rank_by is return, but the env's rewards are NaN or infinite")
            episodes = [each.with_rank(each.true_return or 0.0) for each in episodes]
        log.info(f"Recorded {len(episodes)} episodes in {len({each.rank for each in episodes})} ranks.")
        return episodes
