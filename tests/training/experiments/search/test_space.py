import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from rollforge.training.experiments.search.space import parse_space, probes


def test_each_kind_of_range():
    space = parse_space(
        ["a=log:1e-5:1e-2", "--b=linear:-1:1", "c=int:1:1e2", "d=logint:32:1024", "e=[8,8], [4],m:Env-v0,[4]"]
    )
    assert space == {
        "a": FloatDistribution(1e-5, 1e-2, log=True),
        "b": FloatDistribution(-1, 1),
        "c": IntDistribution(1, 100),
        "d": IntDistribution(32, 1024, log=True),
        "e": CategoricalDistribution(["[8,8]", "[4]", "m:Env-v0"]),
    }
    points = list(probes(space))
    assert all(space[key].low <= point[key] <= space[key].high for point in points for key in "abcd")
    assert {point["e"] for point in points} == set(space["e"].choices)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("model.gamma", "KEY=KIND:LOW:HIGH"),
        ("model.gamma=uniform:0:1", "KEY=KIND:LOW:HIGH"),
        ("model.gamma=linear:0", "two numbers"),
        ("model.gamma=linear:1:0", "below HIGH"),
        ("model.gamma=linear:0:nan", "finite"),
        ("model.gamma=log:0:1", "above 0"),
        ("model.epochs=int:1:2.5", "whole numbers"),
        ("model.gama=0.9,0.8", "did you mean model.gamma"),
        ("model.gamma=0.9,0.8 model.init_args.gamma=0.1,0.2", "twice"),
        ("seed_everything=1,2", "a search sets it"),
        ("model.epochs=1,2 --fresh_seeds 2 3", "both have 2"),
        ("model.epochs=1,2 --seeds -1", "2^32"),
        ("model.epochs=1,2 --run.total_steps null", "total_steps"),
        ("model.epochs=1,2 --trainer.devices 2", "one device"),
        ("model.epochs=1,2 --worker", "holds none"),
    ],
)
def test_a_refusal(refusal, flags, message):
    assert message in refusal("search --config ppo/cartpole --space", flags)
