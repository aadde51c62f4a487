import pytest
from running import config


def test_a_null_deep_in_a_flag_is_null():
    flags = "--model.point_cloud.encoder=null --data.init_args.env_kwargs.mesh_folder null"
    given = {"run": {"eval_every": None}, "a": [1, None, "None"]}
    parts = config("--config dex/shapes", flags, "--model.point_cloud.pretraining", given).build()
    assert parts.model.point_cloud.encoder is None
    assert parts.model.point_cloud.pretraining == given
    assert parts.data.env_kwargs["mesh_folder"] is None


@pytest.mark.parametrize("flags", [".inputs null", '={"inputs":null}'])
def test_null_unsets_a_nested_setting_that_takes_no_text(flags):
    first = "--config ppo/recall --model.actor.inputs [observation]"
    settings = config(first, f"--model.actor{flags}", "--model.actor.memory null").resolved["model"]
    assert [settings["init_args"]["actor"][name] for name in ("inputs", "memory")] == [None, None]


def test_an_env_gets_the_text_none_as_text():
    parts = config(
        "--config ppo/cartpole --data.env_kwargs", {"a": "None"}, "--data.env_kwargs.b None"
    ).build()
    assert parts.data.env_kwargs == {"a": "None", "b": "None"}


def test_a_null_reaches_a_callback():
    resolved = config("--config trex/point_mass --trainer.callbacks.demonstrations.path null").resolved
    assert resolved["trainer"]["callbacks"][0]["init_args"]["demonstrations"]["path"] is None
