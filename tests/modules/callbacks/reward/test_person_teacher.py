import json

import av
import numpy as np
from running import TINY_PPO, TINY_TEACHER, last, load, summary

PERSON = f"--config ppo/pendulum {TINY_PPO} {TINY_TEACHER} --trainer.callbacks.teacher PersonTeacher"


def test_answers_are_taken_as_they_come_and_outlive_their_file(tmp_path, command):
    def resume(steps, where="a", *flags):
        return command(f"fit --run.total_steps {steps} --ckpt_path", last(tmp_path / where), *flags)

    def labels(where="a"):
        return json.loads((tmp_path / where / "rankings/round-001/labels.json").read_text())["scores"]

    output = command(
        "fit", PERSON, "--trainer.callbacks.queries.max_unanswered 1 --run.total_steps 256 --run.dir a"
    )
    folder = tmp_path / "a/rankings/round-001"
    assert "4 clips wait in" in output and [*folder.parent.iterdir()] == [folder]
    assert (folder / "ranking.csv").read_text() == "clip,score\nclip-01,\nclip-02,\nclip-03,\nclip-04,\n"
    assert "4 clips wait in" in resume(300)
    with av.open(folder / "clip-04.mp4") as video:
        frames = [frame.to_ndarray(format="gray") for frame in video.decode()]
    cosine, sine, _ = load(folder / "clips.pt")["round"]["clips"]["clip-04"]["observations"][0]
    down, right = np.argwhere(frames[0] < 200).mean(0) - 250
    assert len(frames) == 3 and (-down * cosine - right * sine) / np.hypot(down, right) > 0.98

    (folder / "ranking.csv").write_text("clip;score\nclip-01.mp4;2,5\nclip-02;good\nclip-03;1\nclip-0")
    output = resume(384, "a", "--trainer.callbacks.queries.labels 4")
    assert "line 3: the rank 'good' is not a number" in output and "clips wait in" not in output
    assert labels() == {"clip-01": 2.5, "clip-03": 1}
    assert summary(tmp_path / "a")["reward_revision"] == 1

    (folder / "ranking.csv").write_bytes(b"\xff\x00clip")
    assert "needs a header row" in resume(448)
    (folder / "ranking.csv").write_text("clip,score\nclip-03,7\nclip-04,0\n")
    resume(512, "a", "--run.dir b")
    assert labels("b") == {"clip-01": 2.5, "clip-03": 7, "clip-04": 0}
    assert summary(tmp_path / "b")["reward_labels"] == 3


def test_an_env_that_cannot_be_filmed_is_plotted(tmp_path, command):
    output = command("fit", PERSON, "--data.env_id rollforge/PointMass-v0 --run.total_steps 64 --run.dir a")
    assert "no render mode" in output
    assert len({path.read_bytes() for path in tmp_path.glob("a/rankings/round-001/clip-*.png")}) == 4
