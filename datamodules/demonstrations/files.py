"""Demonstrations on disk: a folder of `.npz` files, or a Minari dataset, and their ranking."""

import csv
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.io.files import as_text_cell
from rollforge.common.migrations.formats import current_version
from rollforge.datamodules.demonstrations import minari as minari_dataset
from rollforge.datamodules.demonstrations.arrays import arrays_of
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.npz import read_npz
from rollforge.datamodules.demonstrations.ranking_file import read_ranking
from rollforge.envs.spaces.codec import Codec

RANKING = "ranking.csv"


def write_folder(
    folder: Path, demonstrations: list[Demonstration], ranked: bool, codec: Codec | None = None
) -> None:
    """Write a folder that appears only once it is whole. `folder` must be missing or empty.

    The env's `codec` turns observations and actions back into the env's own.
    """
    partial = folder.absolute().with_name(f".{folder.absolute().name}.partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for each in demonstrations:
            arrays: dict[str, Any] = arrays_of(each, codec)
            np.savez(partial / f"{each.name}.npz", format=current_version("episode"), **arrays)
        if ranked:
            with (partial / RANKING).open("w", encoding="utf-8", newline="") as file:
                rows = [(as_text_cell(each.name), each.rank) for each in demonstrations]
                csv.writer(file).writerows([("episode", "score"), *rows])
        partial.replace(folder)
    except OSError as error:
        raise RollforgeError(f"cannot write {folder}: {error.strerror}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def locate(source: str) -> Path:
    """Return the path that `source` names, or if there is none, where Minari keeps a dataset of that id."""
    place, downloaded = Path(source).expanduser(), minari_dataset.folder_of_id(source)
    return downloaded if downloaded.exists() and not place.exists() else place


def read_demonstrations(
    source: str, codec: Codec | None = None, ranked: bool = True, transitions: bool = False
) -> list[Demonstration]:
    """Read an `.npz` file, a folder of them, or a Minari dataset by its folder or local id.

    Ranks come from the folder's `ranking.csv` if it has one, and else from the episodes' returns.
    Unless the episodes are to be `ranked`, neither is needed.
    They are read by the env's `codec`, as its own output is. For `transitions`, next observations are
    read too.
    """
    place = locate(source)
    require(
        place.is_dir() or _is_npz(place),
        f"the demonstrations {source} are not a folder, an .npz file or a downloaded Minari dataset",
    )
    contents = sorted(place.iterdir()) if place.is_dir() else [place]
    by_file = {path: read_npz(path, codec, transitions) for path in contents if _is_npz(path)}
    if ranked:
        by_file = {path: _finished(each, path) for path, each in by_file.items()}
    episodes = [episode for each in by_file.values() for episode in each]
    if not episodes and (dataset := minari_dataset.data_folder(place)):
        episodes = list(minari_dataset.read_minari(dataset, codec))
    require(episodes, f"{place} holds no .npz episodes and no Minari dataset")
    names = [each.name for each in episodes]
    [(name, count)] = Counter(names).most_common(1)
    require(count == 1, f"{place} has {count} episodes called {name}: rename one of their files")

    if not ranked:
        return episodes
    if ranking := next((path for path in contents if path.name.lower() == RANKING), None):
        files = {path.stem: [episode.name for episode in each] for path, each in by_file.items()}
        ranks = read_ranking(ranking, names, files)
        return [each.with_rank(ranks[each.name]) for each in episodes]
    for each in episodes:
        require(
            each.rewards is not None,
            f"{place} has no {RANKING}, and {each.name} has no rewards to rank it by",
        )
    log.info(f"{place} has no {RANKING}, so its episodes are ranked by their returns.")
    return [each.with_rank(each.true_return or 0.0) for each in episodes]


def _finished(episodes: list[Demonstration], path: Path) -> list[Demonstration]:
    """Leave out an episode that the recorder cut short, since it cannot be ranked against whole ones."""
    for each in episodes:
        if each.unfinished:
            log.info(f"The last {len(each):,} steps of {path} end no episode, and are not ranked.")
    return [each for each in episodes if not each.unfinished]


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and path.name[0] != "." and path.exists()
