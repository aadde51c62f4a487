"""What a checkpoint's config can make us import and write."""

import copy
import json
import random
import sys
from pathlib import Path

import pytest
import torch
import yaml
from running import TINY, config, fit, last, launch, load, summary

import rollforge
from rollforge.common.io import stored_file
from rollforge.training.run import Run

MARKER = "from pathlib import Path\nPath(__file__).with_name('imported').touch()\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    fit(folder, TINY["ppo"], "--run.total_steps 64")
    return load(last(folder))


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """An importable module. Returns the file that it leaves when it is imported."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/marker.py").write_text(MARKER)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield tmp_path / "site/imported"
    sys.modules.pop("marker", None)


def planted(checkpoint, key, value, **header):
    """Write a copy of a checkpoint that has `value` in its config, and return its path."""
    checkpoint = copy.deepcopy(checkpoint)
    holder, (*parents, name) = checkpoint["rollforge"]["config"], key.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[name] = value
    checkpoint["rollforge"] |= header
    torch.save(checkpoint, "planted.ckpt")
    return Path("planted.ckpt")


def reward_with(demonstrator):
    source = {"source": "noise", "demonstrator": demonstrator}
    return [{"class_path": "rollforge.RankedReward", "init_args": {"demonstrations": source}}]


@pytest.mark.parametrize("line", ["fit", "test", "export --out policy.pt2"])
def test_an_env_module_inside_a_text_is_refused(trained, marker, refusal, line):
    text = '{data: {init_args: {env_id: "marker:X-v0"}}}'
    path = planted(trained, "trainer.callbacks", reward_with(text))
    assert "add --run.trust marker" in refusal(line, "--ckpt_path", path)
    assert not marker.exists()


SPEC = {"class_path": "marker.Thing"}
PLANTS = [
    ("model", SPEC),
    ("data.class_path", "marker.Thing"),
    ("data.init_args.env_id", "marker:X-v0"),
    ("data.init_args.wrappers", ["marker.Thing"]),
    ("data.init_args.wrappers", [{"wrapper": "marker.Thing"}]),
    ("data.init_args.env_kwargs", {"deep": [{"deeper": SPEC}]}),
    ("data.dict_kwargs", {"wrappers": ["marker.Thing"]}),
    ("model.init_args.h_term", SPEC),
    ("model.init_args.actor", {"body": "marker.Thing"}),
    ("model.init_args.critic", {"encoders": {"observation": SPEC}}),
    ("trainer.callbacks", ["marker.Thing"]),
    ("trainer.callbacks+", SPEC),
    ("trainer.logger", [SPEC]),
    ("trainer.plugins", "marker.Thing"),
    ("trainer.profiler", SPEC),
    ("trainer.callbacks", reward_with({"data": {"init_args": {"env_id": "marker:X-v0"}}})),
    ("trainer.callbacks", reward_with({"data": {"init_args": {"wrappers": ["marker.Thing"]}}})),
    ("trainer.callbacks", reward_with({"trainer": {"callbacks": ["marker.Thing"]}})),
    ("trainer.callbacks", reward_with({"model": "marker.Thing"})),
]


def disguised(value, dice, folder):
    """Return a value with some of its parts turned into JSON, YAML, a text of a text, or a file's name."""
    if isinstance(value, dict):
        value = {key: disguised(part, dice, folder) for key, part in value.items()}
    elif isinstance(value, list):
        value = [disguised(part, dice, folder) for part in value]
    else:
        return value
    form = dice.choice([*["itself"] * 5, "json", "yaml", "twice", "file"])
    if form == "file":
        path = folder / f"{dice.getrandbits(32)}.yaml"
        path.write_text(yaml.safe_dump(value))
        return str(path)
    texts = {"json": json.dumps(value), "yaml": yaml.safe_dump(value), "twice": json.dumps(json.dumps(value))}
    return texts.get(form, value)


@pytest.mark.parametrize("forms", [1, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("place", range(len(PLANTS)))
def test_a_marker_planted_anywhere_and_in_any_form_is_never_imported(trained, marker, tmp_path, place, forms):
    key, value = PLANTS[place]
    before_policy = {"rollforge": trained["rollforge"] | {"stage": "demonstrator"}}  # so that stages are made

    def check(value, *flags):
        path = planted(before_policy, key, value)
        try:
            Run(config("--ckpt_path", path, *flags))
        except rollforge.RollforgeError as error:
            return str(error)

    assert "add --run.trust marker" in check(value)
    for seed in range(forms):
        check(disguised(value, random.Random(f"{place} {seed}"), tmp_path))
    assert not marker.exists()
    if forms > 1:  # the control: with trust, this place does lead to an import
        check(value, "--run.trust marker")
        assert marker.exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("data.init_args.env_kwargs", {"a": {"class_path": "pathlib.Path"}}),
        (
            "data.init_args.wrappers",
            [{"wrapper": "gymnasium.wrappers.RecordVideo", "video_folder": "theirs"}],
        ),
        ("trainer.callbacks", [{"class_path": "lightning.pytorch.callbacks.ModelCheckpoint"}]),
        ("trainer.profiler", {"class_path": "SimpleProfiler", "init_args": {"dirpath": "theirs"}}),
    ],
)
def test_a_librarys_class_that_can_write_needs_trust_though_it_is_loaded(trained, refusal, key, value):
    assert "--run.trust" in refusal("fit --ckpt_path", planted(trained, key, value))


def test_a_stored_logger_writes_only_with_trust(trained, tmp_path, command):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/metrics.csv").write_text("precious")
    settings = {"save_dir": "theirs", "name": "", "version": ""}
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": settings}
    line = ["fit --run.total_steps 128 --ckpt_path", planted(trained, "trainer.logger", logger)]
    assert "CSVLogger is left out" in command(*line)
    assert [path.read_text() for path in (tmp_path / "theirs").iterdir()] == ["precious"]
    with pytest.warns(UserWarning, match="exists and is not empty"):
        command(*line, "--run.trust lightning.pytorch.loggers")
    assert "eval_return" in (tmp_path / "theirs/metrics.csv").read_text()


def test_a_stored_stage_cannot_choose_its_folder_or_its_logger(trained, tmp_path, command):
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "theirs"}}
    callbacks = reward_with({"run": {"dir": "theirs"}, "trainer": {"logger": logger}})
    callbacks[0]["init_args"]["pairs"] = 64
    callbacks[0]["init_args"]["demonstrations"] |= {"episodes": 1, "noise_levels": [0, 1]}
    path = planted(trained, "trainer.callbacks", callbacks, stage="demonstrator")
    command("fit --run.dir ours --ckpt_path", path)
    assert summary(tmp_path / "ours/demonstrator")["env_steps"] == 64
    assert not (tmp_path / "theirs").exists()


def test_acting_needs_no_trust_for_what_only_trains(tmp_path, command, refusal):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64 --trainer.callbacks+ probes.Count")
    path = planted(stored_file.load(last(tmp_path / "a")), "trainer.logger", SPEC)
    assert "eval_return" in command("test --ckpt_path", path)
    assert "add --run.trust" in refusal("fit --ckpt_path", path)


def test_the_working_directory_neither_shadows_a_library_nor_stands_in_for_a_missing_one(trained, tmp_path):
    for name in ("lightning", "torch", "tqdm", "triton", "wandb"):
        (tmp_path / f"{name}.py").write_text(MARKER)
    path = planted(trained, "run.threads", 1, code_folders=[str(tmp_path)])
    result = launch("test --run.trust lightning.pytorch.loggers --ckpt_path", path)
    assert (result.returncode, result.stderr) == (0, "")
    assert not (tmp_path / "imported").exists()


def test_the_users_own_module_is_found_in_the_working_directory(trained, tmp_path, command):
    (tmp_path / "beside.py").write_text(MARKER)
    path = planted(trained, "data.init_args.env_id", "beside:Pendulum-v1")
    command("test --run.trust beside --ckpt_path", path)
    assert (tmp_path / "imported").exists()
