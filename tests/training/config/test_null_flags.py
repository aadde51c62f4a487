import pytest

from rollforge.training.config.parser import RollforgeCLI


@pytest.mark.parametrize(("word", "value"), [("null", None), ("None", "None")])
def test_a_null_deep_in_a_flag_is_null_and_the_text_none_is_text(word, value):
    flags = f"--model.point_cloud.encoder={word} --data.init_args.env_kwargs.mesh_folder {word}".split()
    flags += ["--model.point_cloud.pretraining", f'{{"run": {{"eval_every": {word}}}, "a": [1, {word}]}}']
    cli = RollforgeCLI("fit", ["--config", "dex/shapes", *flags])
    assert cli.model.point_cloud.encoder == value
    assert cli.model.point_cloud.pretraining == {"run": {"eval_every": value}, "a": [1, value]}
    assert cli.datamodule.env_kwargs["mesh_folder"] == value


def test_a_null_reaches_a_callback():
    cli = RollforgeCLI(
        "fit", ["--config", "trex/point_mass", "--trainer.callbacks.demonstrations.path", "null"]
    )
    assert cli.resolved["trainer"]["callbacks"][0]["init_args"]["demonstrations"]["path"] is None
