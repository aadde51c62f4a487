"""Which objects a run trains on, and which it holds out."""

import difflib
import functools
from pathlib import Path

import numpy as np
from trimesh import Trimesh

from rollforge.envs.base import Array, EnvError
from rollforge.envs.tasks.dexterous import meshes, reference

Selection = int | str | list[str] | None
"""A count of built-in objects, names, or `reference` or `available`. Null is the default."""

SURFACE_POINTS = 2048
_FIRST_NUMBER = {"train": 0, "test": 1000}
_REFERENCE = {"train": reference.TRAIN, "test": reference.TEST}


def _listed(names: list[str]) -> str:
    shown = ", ".join(names[:5])
    return f"{shown} and {len(names) - 5} more" if len(names) > 5 else shown


class ObjectSet:
    """Training objects first, then held-out ones. Without `mesh_folder`, they are built in."""

    def __init__(
        self,
        train: Selection,
        test: Selection,
        mesh_folder: str | None,
        mesh_scale: float,
        kinds: tuple[str, ...] = ("shape",),
    ) -> None:
        self._folder = None if mesh_folder is None else Path(mesh_folder).expanduser()
        self._files = self._find_files()
        self._scale = mesh_scale
        self._kinds = kinds
        if mesh_scale != 1 and not self._folder:
            raise EnvError("mesh_scale applies to the meshes of a mesh_folder, and there is none")
        self.test = self._select([] if test is None else test, "test")
        everything = [name for name in self._files if name not in self.test] if self._folder else ["block"]
        self.train = self._select(everything if train is None else train, "train")
        self.names = self.train + self.test
        if not self.train:
            raise EnvError("there is no object to train on: name some under train, in data.env_kwargs")
        if repeated := sorted({name for name in self.names if self.names.count(name) > 1}):
            raise EnvError(f"train and test name {_listed(repeated)} twice: keep each object in one, once")
        self.built_in = self._folder is None
        self.origin = f"meshes from {self._folder}" if self._folder else "built-in objects"
        self.meshes = [self._mesh(name) for name in self.names]

    def _find_files(self) -> dict[str, Path]:
        if self._folder is None:
            return {}
        if not self._folder.is_dir():
            raise EnvError(f"the mesh_folder {self._folder} is not a folder: give one of STL or OBJ files")
        files: dict[str, Path] = {}
        for path in sorted(self._folder.rglob("*")):
            if path.suffix.lower() in (".stl", ".obj") and path.name[0] != "." and path.is_file():
                if path.stem in files:
                    raise EnvError(f"{files[path.stem]} and {path} are both called {path.stem}: remove one")
                files[path.stem] = path
        if not files:
            raise EnvError(f"the mesh_folder {self._folder} holds no .stl or .obj file")
        return files

    def _select(self, selection: Selection, split: str) -> list[str]:
        if selection in ("reference", "available"):
            if self._folder:
                return self._reference_names(split, complete=selection == "reference")
            selection = len(_REFERENCE[split])
        if isinstance(selection, int) and 0 <= selection <= 1000 and not self._folder:
            kinds, first = self._kinds, _FIRST_NUMBER[split]
            return [f"{kinds[i % len(kinds)]}-{first + i:03d}" for i in range(selection)]
        names = [selection] if isinstance(selection, str) else selection
        if not isinstance(names, list | tuple):
            counts = "" if self._folder else "a count of up to 1,000, "
            raise EnvError(f"{split} must be {counts}a list of names, or reference, but is {selection}")
        for name in map(str, names):
            if not (name in self._files if self._folder else meshes.BUILT_IN_NAME.fullmatch(name)):
                known = list(self._files) or ["block", "shape-000"]
                hint = "".join(f": did you mean {x}?" for x in difflib.get_close_matches(name, known, n=1))
                problem = (
                    f"{self._folder} has no {name}.stl or .obj" if self._folder else f"{name} is unknown"
                )
                raise EnvError(problem + (hint or f": the objects are {_listed(known)}, or set mesh_folder"))
        return list(map(str, names))

    def _reference_names(self, split: str, complete: bool) -> list[str]:
        missing = [f"{name}.stl" for name in _REFERENCE[split] if name not in self._files]
        if missing and complete:
            raise EnvError(f"{self._folder} lacks {_listed(missing)}: add them, or set {split} to available")
        names = [name for name in _REFERENCE[split] if name in self._files]
        if changed := [str(self._files[name]) for name in names if not self._entry(name)]:
            raise EnvError(f"the hash of {_listed(changed)} is not the reference's: fetch it again")
        return names

    def _entry(self, name: str) -> reference.Entry | None:
        """Return the reference's scale and rotation, if this is the very file that they were made for."""
        entry = (reference.TRAIN | reference.TEST).get(name)
        return entry if entry and meshes.git_digest(self._files[name]).startswith(entry.digest) else None

    def _mesh(self, name: str) -> Trimesh:
        if self._folder:
            return meshes.read_mesh(self._files[name], self._scale, self._entry(name))
        return meshes.built_in_mesh(name)

    @functools.cached_property
    def surfaces(self) -> Array:
        """Points and normals in each object's own frame, [objects, SURFACE_POINTS, 6]."""
        return np.stack([meshes.sample_surface(mesh, SURFACE_POINTS) for mesh in self.meshes])
