import zipfile

import gymnasium as gym
import minari
import numpy as np
import pytest

from rollforge.common.errors import RollforgeError
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.files import read_demonstrations, write_folder
from rollforge.envs.spaces.codec import Codec

TWO = gym.spaces.Discrete(2)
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
    (tmp_path / "minari/pole/mine-v0/ranking.csv").write_text("id,score\n0,5\n1,3\n2,4")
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
        ({"joints": np.zeros((50, 2))}, "no array named observations, only joints"),
        ({"observations": np.zeros((50, 2)), "format": 3}, "format version 3"),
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
    assert "not a folder, an .npz file or a downloaded Minari dataset" in refusal(FROM_FILES)
    (tmp_path / "demos").mkdir()
    assert "holds no .npz episodes" in refusal(FROM_FILES)


STEPS = {"observations": np.arange(7.0), "rewards": np.array([1, 1, 2, 2, 2, 5, 5])}


@pytest.mark.parametrize(
    ("flags", "episodes"),
    [
        (
            {"terminals": [0, 1, 0, 0, 0, 0, 0], "timeouts": [0, 0, 0, 0, 1, 0, 1]},
            [[0, 1], [2, 3, 4], [5, 6]],
        ),
        ({"episode_starts": [1, 0, 1, 0, 0, 1, 0]}, [[0, 1], [2, 3, 4], [5, 6]]),
        ({"dones": [0, 1, 0, 0, 1, 0, 0]}, [[0, 1], [2, 3, 4]]),
        ({"terminals": [0] * 7}, [[*range(7)]]),
        ({"episode_id": [0, 0, 1, 1, 1, 0, 0]}, [[0, 1], [2, 3, 4], [5, 6]]),
    ],
)
def test_a_flat_file_is_split_into_its_whole_episodes(flags, episodes):
    np.savez("flat.npz", **STEPS, **{name: np.array(values, bool) for name, values in flags.items()})
    read = read_demonstrations("flat.npz")
    assert [each.observations[:, 0].tolist() for each in read] == episodes
    assert [each.rank for each in read] == [STEPS["rewards"][steps].sum() for steps in episodes]


def test_the_steps_after_the_last_end_are_kept_where_no_rank_is_needed():
    np.savez("flat.npz", **STEPS, done=[0, 1, 0, 0, 0, 0, 0])
    assert [len(each) for each in read_demonstrations("flat.npz", ranked=False)] == [2, 5]


def test_a_ranking_names_a_flat_files_episodes_or_the_whole_file(tmp_path):
    for name in ("expert", "mixed"):
        np.savez(name, **STEPS, terminals=[0, 1, 0, 0, 0, 0, 1])
    np.savez("one", **STEPS, terminals=[0, 0, 0, 0, 0, 0, 1])
    (tmp_path / "ranking.csv").write_text("file,score\nexpert.npz,9\nmixed-0,1\nmixed-1,2\none,3")
    ranks = {each.name: each.rank for each in read_demonstrations(".")}
    assert ranks == {"expert-0": 9, "expert-1": 9, "mixed-0": 1, "mixed-1": 2, "one": 3}


def test_a_header_that_claims_more_than_the_file_holds_is_refused():
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("observations.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)}
        )
    with pytest.raises(RollforgeError, match=r"claims the shape \(1000000000000, 3\)"):
        read_demonstrations("huge.npz")


class Named(gym.Env):
    observation_space = gym.spaces.Dict(position=gym.spaces.Box(0, 9), angle=gym.spaces.Box(0, 9))
    action_space = gym.spaces.Discrete(2)

    def reset(self, **_):
        return {"position": np.float32([1]), "angle": np.float32([2])}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_parts_of_a_minari_observation_are_matched_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, part = minari.DataCollector(Named()), gym.spaces.Box(0, 9)
    env.reset(seed=0)
    env.step(0)
    env.create_dataset("named-v0")
    for space, expected in [
        (Named.observation_space, [1, 2]),
        (gym.spaces.Dict(angle=part, position=part), [2, 1]),
        (gym.spaces.flatten_space(Named.observation_space), [1, 2]),
    ]:
        assert read_demonstrations("named-v0", Codec(space, TWO))[0].observations.tolist() == [expected]
    with pytest.raises(RollforgeError, match=r"'angle': 1.*but the env's.*'speed': 1"):
        read_demonstrations("named-v0", Codec(gym.spaces.Dict(position=part, speed=part), TWO))
