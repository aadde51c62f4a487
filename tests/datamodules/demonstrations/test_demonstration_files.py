import gymnasium as gym
import minari
import numpy as np
import pytest

from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.files import read_demonstrations, write_folder

FROM_FILES = (
    "fit --config trex/point_mass --trainer.callbacks.demonstrations.source files "
    "--trainer.callbacks.demonstrations.path demos"
)


class Planted:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_a_written_folder_reads_back_and_names_stay_text(tmp_path):
    written = [
        Demonstration(name, np.float32([[rank], [1]]), rank, np.ones(2))
        for rank, name in enumerate(["=a", "b"])
    ]
    write_folder(tmp_path / "demos", written, ranked=True)
    assert "'=a,0" in (tmp_path / "demos/ranking.csv").read_text()
    read = read_demonstrations("demos")
    assert [(each.name, each.rank, each.true_return) for each in read] == [("=a", 0, 2), ("b", 1, 2)]
    np.testing.assert_equal(read[1].observations, written[1].observations)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_by_id_or_folder_is_ranked_by_return_or_by_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, lengths, first = minari.DataCollector(gym.make("CartPole-v1")), [], []
    for seed in range(3):
        first.append(env.reset(seed=seed)[0])
        lengths.append(1)
        while not env.step(lengths[-1] % (seed + 2) % 2)[2]:
            lengths[-1] += 1
    env.create_dataset("pole/mine-v0")
    read = read_demonstrations("pole/mine-v0")
    assert [each.rank for each in read] == [len(each) for each in read] == lengths
    np.testing.assert_equal([each.observations[0] for each in read], first)
    (tmp_path / "minari/pole/mine-v0/ranking.csv").write_text("id,rank\n0,5\n1,3\n2,4")
    assert [each.rank for each in read_demonstrations("minari/pole/mine-v0")] == [5, 3, 4]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"observations": np.zeros((30, 2)), "rewards": np.ones(30)}, "1 of 2 demonstrations are too short"),
        ({"observations": np.zeros((50, 2)), "rewards": np.zeros(50)}, "all 2 demonstrations are tied"),
        ({"observations": np.zeros((50, 3)), "rewards": np.ones(50)}, "size 3, but the env's have size 2"),
        ({"observations": np.full((50, 2), np.nan)}, "bad.npz has NaN or infinite observations"),
        ({"observations": np.zeros((50, 2)), "rewards": np.ones(40)}, "50 observations but 40 rewards"),
        ({"observations": np.zeros((50, 2))}, "no rewards to rank it by"),
        ({"observations": np.zeros((0, 2))}, "has no steps"),
        ({"states": np.zeros((50, 2))}, "no array named observations, only states"),
        ({"observations": np.zeros((50, 2)), "format": 2}, "format version 2"),
        ({"observations": np.array([Planted()])}, "pickled objects"),
        (None, "bad.npz is damaged"),
    ],
)
def test_a_bad_episode_is_refused_before_anything_is_written(tmp_path, refusal, arrays, message):
    (tmp_path / "demos").mkdir()
    np.savez("demos/good.npz", observations=np.zeros((51, 2)), rewards=np.zeros(50))
    (tmp_path / "demos/bad.npz").write_text("not a zip file")
    if arrays:
        np.savez("demos/bad.npz", **arrays)
    assert message in refusal(FROM_FILES)


def test_a_missing_or_empty_folder(tmp_path, refusal):
    assert "neither a folder nor a downloaded Minari dataset" in refusal(FROM_FILES)
    (tmp_path / "demos").mkdir()
    assert "holds no .npz episodes" in refusal(FROM_FILES)
