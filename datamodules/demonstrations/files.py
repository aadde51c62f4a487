"""Recorded episodes on disk, in any of the formats, and their ranking."""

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
from rollforge.datamodules.demonstrations.columns import Columns
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.flat import FlatEpisodes
from rollforge.datamodules.demonstrations.hdf5 import read_hdf5
from rollforge.datamodules.demonstrations.npz import read_npz
from rollforge.datamodules.demonstrations.ranking_file import read_ranking
from rollforge.datamodules.demonstrations.table import read_table
from rollforge.envs.spaces.codec import Codec

RANKING = "ranking.csv"

_NPZ, _HDF5 = "an .npz file", "an HDF5 file"
_KINDS = {
    ".npz": _NPZ,
    **dict.fromkeys([".hdf5", ".h5"], _HDF5),
    **dict.fromkeys([".parquet", ".pq"], "a Parquet table"),
    **dict.fromkeys([".csv", ".tsv"], "a CSV table"),
}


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


def _read_file(path: Path, codec: Codec | None, columns: Columns | None, transitions: bool) -> FlatEpisodes:
    kind = _KINDS[path.suffix.lower()]
    try:
        if kind == _NPZ:
            return read_npz(path, codec, transitions)
        if kind == _HDF5:
            return read_hdf5(path, codec, transitions)
        return read_table(path, codec, transitions, columns or Columns())
    except MemoryError as error:
        raise RollforgeError(f"{path} is too large for the memory that is free") from error
    except RollforgeError:
        raise
    except Exception as error:  # each library raises whatever the damage leads to
        cause = str(error).partition("\n")[0][:200]
        raise RollforgeError(f"{path} is damaged, or is not {kind} ({cause})") from error


def _recordings_in(place: Path) -> list[Path]:
    """Return a folder's files of one kind. Tables beside arrays are taken for notes on them."""
    contents = sorted(place.iterdir()) if place.is_dir() else [place]
    files = [x for x in contents if x.name[0] != "." and x.name.lower() != RANKING and x.is_file()]
    for kind in dict.fromkeys(_KINDS.values()):
        if found := [path for path in files if _KINDS.get(path.suffix.lower()) == kind]:
            return found
    return []


def read_files(
    source: str, codec: Codec | None, columns: Columns | None = None, transitions: bool = False
) -> list[FlatEpisodes]:
    """Read a file, a folder of them, or a Minari dataset by its folder or local id.

    They are read by the env's `codec`, as its own output is. For `transitions`, next observations are
    read too, and a table must have actions and rewards.
    """
    place = locate(source)
    paths = _recordings_in(place)
    if all(path.name == "main_data.hdf5" for path in paths) and (
        dataset := minari_dataset.data_folder(place)
    ):
        return list(minari_dataset.read_minari(dataset, codec))
    require(
        paths or place.is_dir(),
        f"the recordings {source} are not a folder, an .npz file or a downloaded Minari dataset, "
        "nor an HDF5, CSV or Parquet file",
    )
    require(paths, f"{place} holds no .npz episodes and no Minari dataset, nor any HDF5, CSV or Parquet file")
    return [_read_file(path, codec, columns, transitions) for path in paths]


def read_demonstrations(
    source: str, codec: Codec | None = None, ranked: bool = True, columns: Columns | None = None
) -> list[Demonstration]:
    """Return the episodes that `read_files` finds.

    Ranks come from the folder's `ranking.csv` if it has one, and else from the episodes' returns.
    Unless the episodes are to be `ranked`, neither is needed.
    """
    place = locate(source)
    contents = sorted(place.iterdir()) if place.is_dir() else []
    by_file = [
        (each.steps.name, _finished(each.split(), each.origin) if ranked else each.split())
        for each in read_files(source, codec, columns)
    ]
    episodes = [episode for _, each in by_file for episode in each]
    require(episodes, f"{place} holds no episodes")
    names = [each.name for each in episodes]
    [(name, count)] = Counter(names).most_common(1)
    require(count == 1, f"{place} has {count} episodes called {name}: rename one of their files")

    if not ranked:
        return episodes
    if ranking := next((path for path in contents if path.name.lower() == RANKING), None):
        files = {name: [episode.name for episode in each] for name, each in by_file}
        ranks = read_ranking(ranking, names, files)
        return [each.with_rank(ranks[each.name]) for each in episodes]
    for each in episodes:
        require(
            each.rewards is not None,
            f"{place} has no {RANKING}, and {each.name} has no rewards to rank it by",
        )
    log.info(f"{place} has no {RANKING}, so its episodes are ranked by their returns.")
    return [each.with_rank(each.true_return or 0.0) for each in episodes]


def _finished(episodes: list[Demonstration], origin: str) -> list[Demonstration]:
    """Leave out an episode that the recorder cut short, since it cannot be ranked against whole ones."""
    for each in episodes:
        if each.unfinished:
            log.info(f"The last {len(each):,} steps of {origin} end no episode, and are not ranked.")
    return [each for each in episodes if not each.unfinished]
