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


OBJ = BOX.export(file_type="obj")
STL = BOX.export(file_type="stl_ascii")
SAVED = {
    "windows-1252.obj": f"# Würfel\no Würfel\n{OBJ}".encode("cp1252"),
    "shift-jis.obj": f"# 立方体の設定、\n{OBJ}".encode("cp932"),
    "utf-16.obj": OBJ.encode("utf-16"),
    "bom.obj": OBJ[OBJ.index("v ") :].encode("utf-8-sig"),
    "tabs.obj": OBJ.replace(" ", "\t").replace("\n", " # a note\r  ").encode(),
    "commas.obj": OBJ.replace(".", ",").encode(),
    "windows-1252.stl": STL.replace("solid", "solid Würfel vertex").encode("cp1252"),
    "utf-16.stl": STL.upper().replace("\n", "\r\n").encode("utf-16"),
    "trailing.stl": BOX.export(file_type="stl") + b"\r\n",
    "padded.stl": (b"solid" + BOX.export(file_type="stl")[5:]).ljust(1024, b"\0"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mesh_is_read_as_programs_save_it(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    np.testing.assert_allclose(meshes.read_mesh(tmp_path / name, 1).triangles, BOX.triangles, atol=1e-8)


def test_negative_indices_count_back_from_their_own_line(tmp_path):
    text = "".join(
        "v {} {} {}\nv {} {} {}\nv {} {} {}\nf -3 -2 -1\n".format(*x.ravel()) for x in BOX.triangles
    )
    (tmp_path / "box.obj").write_text(text)
    np.testing.assert_allclose(meshes.read_mesh(tmp_path / "box.obj", 1).triangles, BOX.triangles)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cut.stl", STL[:900]),
        ("beyond.obj", OBJ + "\nf 1 2 9"),
        ("before.obj", OBJ + "\nf 1 2 -9"),
        ("line.obj", OBJ + "\nf 1 2"),
        ("short.obj", "v 1 2\n" + OBJ),
    ],
    ids=lambda value: value[:10],
)
def test_a_text_mesh_with_a_part_missing_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(EnvError, match="is damaged"):
        meshes.read_mesh(tmp_path / name, 1)
