import math

import pytest
from running import TINY, assert_identical, config, fit, last

from rollforge.training.run import Run


@pytest.mark.parametrize(
    ("algorithm", "flag", "ending", "value"),
    [
        ("ppo", "--model.initial_log_std 0.5", "log_std", 0.5),
        ("sac", "--model.temperature 5", "log_temperature", math.log(5)),
    ],
)
def test_a_first_value_wins_over_the_taken_weight_and_leaves_the_rest(
    tmp_path, algorithm, flag, ending, value
):
    trained = fit(tmp_path / "a", TINY[algorithm], "--run.total_steps 64").model.state_dict()
    plain, changed = (
        Run(config(TINY[algorithm], "--run.init_from", last(tmp_path / "a"), extra)).model.state_dict()
        for extra in ("", flag)
    )
    (name,) = [key for key in trained if key.endswith(ending)]
    assert_identical(plain.pop(name), trained[name])
    assert changed.pop(name).item() == pytest.approx(value)
    assert_identical(changed, plain)


def test_a_setting_that_would_start_whole_networks_is_refused(tmp_path, refusal):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    line = ["fit", TINY["ppo"], "--model.orthogonal_init false --run.init_from", last(tmp_path / "a")]
    assert "model.orthogonal_init does not apply with run.init_from" in refusal(*line)
