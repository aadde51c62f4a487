"""Demonstrations on disk: a folder of `.npz` episodes, or a Minari dataset. Nothing is unpickled."""

import csv
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.files import as_text_cell
from rollforge.common.migrations import current_version, migrate
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.ranking_file import read_ranking
from rollforge.envs.base import Array
from rollforge.envs.spaces import flatten_observation

RANKING = "ranking.csv"


def write_folder(folder: Path, demonstrations: list[Demonstration], ranked: bool) -> None:
    """Write a folder that appears only once it is whole. `folder` must be missing or empty."""
    partial = folder.absolute().with_name(f".{folder.absolute().name}.partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for each in demonstrations:
            arrays: dict[str, Any] = {
                "observations": each.observations,
                "actions": each.actions,
                "rewards": each.rewards,
            }
            present = {key: values for key, values in arrays.items() if values is not None}
            np.savez(partial / f"{each.name}.npz", format=current_version("episode"), **present)
        if ranked:
            with (partial / RANKING).open("w", encoding="utf-8", newline="") as file:
                rows = [(as_text_cell(each.name), each.rank) for each in demonstrations]
                csv.writer(file).writerows([("episode", "score"), *rows])
        partial.replace(folder)
    except OSError as error:
        raise RollforgeError(f"cannot write {folder}: {error.strerror}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_demonstrations(source: str) -> list[Demonstration]:
    """Read a folder of episodes, or a Minari dataset by its folder or local id.

    Ranks come from the folder's `ranking.csv` if it has one, and else from the episodes' returns.
    """
    folder = Path(source).expanduser()
    if not folder.exists():
        minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets"))
        folder = minari_root / source
    require(
        folder.is_dir(), f"the demonstrations {source} are neither a folder nor a downloaded Minari dataset"
    )
    dataset = next((each for each in (folder / "data", folder) if (each / "metadata.json").exists()), None)
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".npz" and path.name[0] != ".")
    episodes = [_read_npz(path) for path in files] or (list(_read_minari(dataset)) if dataset else [])
    require(episodes, f"{folder} holds no .npz episodes and no Minari dataset")

    ranking = next((path for path in sorted(folder.iterdir()) if path.name.lower() == RANKING), None)
    if ranking:
        ranks = read_ranking(ranking, [each.name for each in episodes])
        return [each.with_rank(ranks[each.name]) for each in episodes]
    for each in episodes:
        require(
            each.rewards is not None,
            f"{folder} has no {RANKING}, and {each.name} has no rewards to rank it by",
        )
    log.info(f"{folder} has no {RANKING}, so its episodes are ranked by their returns.")
    return [each.with_rank(each.true_return or 0.0) for each in episodes]


def _read_npz(path: Path) -> Demonstration:
    try:
        require(zipfile.is_zipfile(path), f"{path} is damaged, or is not an .npz file")
        with np.load(path, allow_pickle=False) as file:
            require("observations" in file, f"{path} has no array named observations, only {', '.join(file)}")
            arrays = {name: file[name] for name in ("observations", "rewards") if name in file}
            arrays = migrate("episode", arrays | {"format": int(file.get("format", 1))}, path)
            return _checked(path.stem, str(path), arrays["observations"], arrays.get("rewards"))
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = (
            "it holds pickled objects, and only plain arrays are read" if "pickle" in str(error) else error
        )
        raise RollforgeError(f"cannot read {path}: {cause}") from error


def _read_minari(folder: Path) -> Iterator[Demonstration]:
    try:
        metadata = json.loads((folder / "metadata.json").read_text())
        require(
            "observation_space" in metadata and "action_space" in metadata,
            f"{folder} does not store its spaces, and Minari would run the code of its env to find them",
        )
        import minari

        dataset = minari.MinariDataset(folder)
        for episode in dataset.iterate_episodes():
            steps = (_at(episode.observations, t) for t in range(len(episode.rewards)))
            observations = np.array([flatten_observation(dataset.observation_space, each) for each in steps])
            yield _checked(
                str(episode.id), f"episode {episode.id} of {folder}", observations, episode.rewards
            )
    except ImportError as error:
        raise RollforgeError(
            f"{folder} is a Minari dataset: install the extra, pip install '.[minari]' ({error})"
        ) from error
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise RollforgeError(f"cannot read the Minari dataset {folder}: {error!r}") from error


def _at(nested: Any, t: int) -> Any:
    if isinstance(nested, dict):
        return {key: _at(part, t) for key, part in nested.items()}
    return tuple(_at(part, t) for part in nested) if isinstance(nested, tuple) else nested[t]


def _checked(name: str, origin: str, observations: Array, rewards: Array | None) -> Demonstration:
    require(observations.ndim and observations.size, f"{origin} has no steps")
    with np.errstate(over="ignore"):
        observations = observations.astype(np.float32).reshape(len(observations), -1)
        rewards = None if rewards is None else rewards.astype(np.float32).ravel()
    if rewards is not None:
        require(
            len(observations) - len(rewards) in (0, 1),  # many recorders keep the final observation
            f"{origin} has {len(observations)} observations but {len(rewards)} rewards",
        )
        observations = observations[: len(rewards)]
    for field, values in (("observations", observations), ("rewards", rewards)):
        if values is not None and not np.isfinite(values).all():
            step = np.argwhere(~np.isfinite(values))[0][0]
            raise RollforgeError(f"{origin} has NaN or infinite {field}, first in row {step}")
    return Demonstration(name, observations, rewards=rewards)
