import pytest

from rollforge.cli.settings import config_from


@pytest.mark.parametrize(("word", "value"), [("null", None), ("None", "None")])
def test_a_null_deep_in_a_flag_is_null_and_the_text_none_is_text(word, value):
    flags = f"--model.point_cloud.encoder={word} --data.init_args.env_kwargs.mesh_folder {word}".split()
    flags += ["--model.point_cloud.pretraining", f'{{"run": {{"eval_every": {word}}}, "a": [1, {word}]}}']
    parts = config_from(["--config", "dex/shapes", *flags]).build()
    assert parts.model.point_cloud.encoder == value
    assert parts.model.point_cloud.pretraining == {"run": {"eval_every": value}, "a": [1, value]}
    assert parts.data.env_kwargs["mesh_folder"] == value


def test_a_null_reaches_a_callback():
    config = config_from(["--config", "trex/point_mass", "--trainer.callbacks.demonstrations.path", "null"])
    assert config.resolved["trainer"]["callbacks"][0]["init_args"]["demonstrations"]["path"] is None
