import pytest

from rollforge.cli.settings import config_from


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (".a.b=0 .a.c=[1,2] .a.d=null .z=3", {"a": {"b": 0, "c": [1, 2], "d": None}, "z": 3}),
        ('={"a":{"x":1,"b":2},"q":2} .a.b=0.5', {"a": {"x": 1, "b": 0.5}, "q": 2}),
        (".a=null .a.b.c=text", {"a": {"b": {"c": "text"}}}),
        (".a=1 .a.b=2 .a=null", {"a": None}),
        ('.a.b=2 ={"q":1}', {"q": 1}),
    ],
)
def test_a_flag_changes_one_entry_deep_in_env_kwargs_and_later_flags_win(flags, expected):
    config = config_from(["--config", "ppo/quadruped", *(f"--data.env_kwargs{x}" for x in flags.split())])
    assert config.resolved["data"]["init_args"]["env_kwargs"] == config.build().data.env_kwargs == expected
