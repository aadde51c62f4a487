import numpy as np
import pytest
import trimesh

from rollforge.envs.base import EnvError
from rollforge.envs.tasks.dexterous import meshes, reference
from rollforge.envs.tasks.dexterous.objects import ObjectSet

BOX = trimesh.creation.box([0.02, 0.04, 0.08])


@pytest.fixture
def folder(tmp_path):
    BOX.export(tmp_path / "binary.stl")
    BOX.export(tmp_path / "text.STL", file_type="stl_ascii")
    trimesh.Trimesh(BOX.vertices + 3, BOX.faces[:, ::-1]).export(tmp_path / "inward.obj")
    return tmp_path


def test_every_format_gives_points_by_area_with_outward_normals(folder):
    objects = ObjectSet(None, "inward", str(folder), 1)
    assert (objects.train, objects.test) == (["binary", "text"], ["inward"])
    for surface in objects.surfaces:
        assert np.abs(surface[:, 3:]).mean(0) == pytest.approx([4 / 7, 2 / 7, 1 / 7], abs=0.03)
        assert (surface[:, :3] * surface[:, 3:]).sum(1).min() == pytest.approx(0.01, abs=1e-6)


def test_the_references_split_is_built_in_without_a_folder():
    objects = ObjectSet("reference", "reference", None, 1)
    assert (len(objects.train), len(objects.test), objects.origin) == (85, 29, "built-in objects")
    extents = np.array([mesh.extents for mesh in objects.meshes])
    assert len(np.unique(extents, axis=0)) == 114
    assert (extents > 0.039).all() and (extents < [0.071, 0.111, 0.071]).all()


def test_a_reference_mesh_is_known_by_its_hash_and_takes_its_scale_and_turn(folder, monkeypatch):
    (folder / "blob").write_bytes(b"hello\n")
    assert meshes.git_digest(folder / "blob") == "ce013625030ba8dba906f756967f9e9ca394464a"
    BOX.export(folder / "knife.stl")
    with pytest.raises(EnvError, match=r"hash of .*knife\.stl"):
        ObjectSet("available", None, str(folder), 1)
    entry = reference.Entry(meshes.git_digest(folder / "knife.stl"), (2, 1, 1), (0, -np.pi / 2, 0))
    monkeypatch.setitem(reference.TRAIN, "knife", entry)
    assert ObjectSet("available", None, str(folder), 1).meshes[0].extents == pytest.approx([0.08, 0.04, 0.04])


@pytest.mark.parametrize(
    ("train", "test", "scale", "message"),
    [
        (["binary", "text"], ["text"], 1, "name text twice"),
        (["binery"], None, 1, "has no binery.stl or .obj: did you mean binary"),
        ("reference", None, 1, "lacks a_cups.stl, .* set train to available"),
        (3, None, 1, "must be a list of names"),
        ([], None, 1, "no object to train on"),
        (["binary"], None, 1000, r"binary\.stl is 80 m long.* 0\.001"),
    ],
)
def test_a_bad_selection(folder, train, test, scale, message):
    with pytest.raises(EnvError, match=message):
        ObjectSet(train, test, str(folder), scale)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (BOX.export(file_type="stl")[:-30], "is damaged"),
        (b"<html>Not found</html>", "is damaged"),
        (trimesh.Trimesh(np.eye(3) / 20, [[0, 1, 2]]).export(file_type="stl"), "is flat"),
    ],
    ids=["empty", "cut", "html", "flat"],
)
def test_a_bad_mesh_is_named(tmp_path, content, message):
    (tmp_path / "thing.stl").write_bytes(content)
    with pytest.raises(EnvError, match=rf"thing\.stl {message}"):
        ObjectSet(None, None, str(tmp_path), 1)
