"""Triangle meshes, in metres: read from files, or generated."""

import hashlib
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import trimesh
from trimesh import Trimesh

from rollforge.common.io.files import decode, read_bytes
from rollforge.envs.base import Array, EnvError
from rollforge.envs.tasks.dexterous.reference import Entry

SHORTEST, LONGEST = 0.005, 0.25
"""The limits of an object's longest side."""
MAX_MEGABYTES = 200
BUILT_IN_NAME = re.compile(r"block|(shape|tall|flat|leftbar|rightbar)-(\d+)")
_HEIGHTS = {"tall": (1.5, 2.0), "flat": (0.4, 0.65)}
_SKEWS = {"leftbar": 0.4, "rightbar": -0.4}
"""The turn about z, in radians, from a bar's own x axis to its long one."""


def git_digest(path: Path) -> str:
    data = read_bytes(path, MAX_MEGABYTES)
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def _binary_stl(data: bytes) -> bytes | None:
    """Return a binary STL without the padding that some exporters add, or None if it is not one."""
    end = 84 + 50 * int.from_bytes(data[80:84], "little")
    padding = data[end:]
    return data[:end] if 84 < end <= len(data) and (len(padding) < 50 or len(set(padding)) == 1) else None


def _geometry(text: str, keywords: tuple[str, ...]) -> Iterator[list[str]]:
    """Yield the words of the lines that begin with one of `keywords`, without comments or decimal commas."""
    for line in re.sub(r"(?m)#[^\r\n]*|\\\r?\n", "", text).replace(",", ".").splitlines():
        words = line.lower().split()
        if words and words[0] in keywords:
            yield words


def _plain_obj(text: str) -> str:
    """Keep only vertices and faces, with absolute indices: trimesh counts back from the file's end."""
    lines, vertices = [], 0
    for keyword, *words in _geometry(text, ("v", "f")):
        if keyword == "v":
            vertices += 1
            x, y, z = map(float, words[:3])
            lines.append(f"v {x} {y} {z}")
        else:
            corners = [int(word.partition("/")[0]) for word in words]
            corners = [vertices + 1 + corner if corner < 0 else corner for corner in corners]
            if len(corners) < 3 or min(corners) < 1:
                raise ValueError(f"the face {' '.join(words)} lacks a vertex")
            lines.append(f"f {' '.join(map(str, corners))}")
    return "\n".join(lines)


def _plain_stl(text: str) -> str:
    """Keep only vertices. trimesh finds keywords within names too."""
    lines = [" ".join(words) for words in _geometry(text, ("vertex", "endsolid"))]
    if not (lines and lines[-1].startswith("endsolid")):
        raise ValueError("it is cut short, or is not an STL file")
    return "\n".join(["solid", *(line for line in lines if line.startswith("vertex")), "endsolid"])


def _load(path: Path) -> Trimesh:
    remedy = "export it again, as STL or OBJ"
    data, kind = read_bytes(path, MAX_MEGABYTES), path.suffix.lower().lstrip(".")
    if not data:
        raise EnvError(f"{path} is empty: {remedy}")
    try:
        if kind == "obj":
            plain = _plain_obj(decode(data)).encode()
        else:
            plain = _binary_stl(data) or _plain_stl(decode(data)).encode()
        mesh = trimesh.load_mesh(io.BytesIO(plain), file_type=kind, process=False)
    except Exception as error:  # its parsers raise whatever the damage leads to
        raise EnvError(f"{path} is damaged ({error}): {remedy}") from error
    if not (len(mesh.faces) and np.isfinite(mesh.vertices).all()):
        raise EnvError(f"{path} is damaged, or holds no triangles: {remedy}")
    return Trimesh(mesh.vertices, mesh.faces)


def read_mesh(path: Path, scale: float, entry: Entry | None = None) -> Trimesh:
    """Return a file's mesh: centred, or else placed as the reference's `entry` says."""
    mesh = _load(path)
    if entry:
        mesh.apply_scale(np.multiply(entry.scale, scale))
        mesh.apply_transform(trimesh.transformations.euler_matrix(*entry.euler, "rxyz"))
    else:
        mesh.vertices = (mesh.vertices - mesh.bounds.mean(0)) * scale
    longest = mesh.extents.max()
    if not SHORTEST <= longest <= LONGEST:
        raise EnvError(
            f"{path} is {longest:.3g} m long, and the hand takes {SHORTEST} to {LONGEST} m: "
            "set mesh_scale in data.env_kwargs, to 0.001 if it is in millimetres"
        )
    centred = mesh.vertices - mesh.vertices.mean(0)
    if np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0]) < 1e-4:
        raise EnvError(f"{path} is flat, so it has no mass: give it a thickness")
    if mesh.volume < 0:  # wound inward
        mesh.invert()
    return mesh


def built_in_mesh(name: str) -> Trimesh:
    """Return the 50 mm block, or the bar or superellipsoid that a name's number seeds."""
    found = BUILT_IN_NAME.fullmatch(name)
    assert found
    if name == "block":
        return trimesh.creation.box([0.05] * 3)
    generator = np.random.default_rng(int(found[2]))
    if found[1] in _SKEWS:  # wider than high, so that it does not roll
        sides = generator.uniform([0.06, 0.044, 0.036], [0.07, 0.05, 0.042])
        return trimesh.creation.box(
            sides, trimesh.transformations.rotation_matrix(_SKEWS[found[1]], [0, 0, 1])
        )
    p, q = np.exp(generator.uniform(np.log(2), np.log(8), 2))
    if found[1] == "shape":
        half_extents = generator.uniform(0.02, [0.035, 0.055, 0.035])
    else:
        width = generator.uniform(0.02, 0.03)
        half_extents = width * np.array([1, 1, generator.uniform(*_HEIGHTS[found[1]])])
    sphere = trimesh.creation.icosphere(subdivisions=2)
    x, y, z = np.abs(sphere.vertices).T
    radius = ((x**p + y**p) ** (q / p) + z**q) ** (-1 / q)
    return Trimesh(sphere.vertices * radius[:, None] * half_extents, sphere.faces)


def sample_surface(mesh: Trimesh, count: int) -> Array:
    """Return points drawn evenly by area, each with its outward unit normal, [count, 6]."""
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=0)[:2]
    return np.concatenate([points, mesh.face_normals[faces]], axis=1).astype(np.float32)
