import contextlib

import numpy as np
import pytest

from rollforge.envs.backends.gymnasium import InProcessEnvs
from rollforge.envs.backends.workers import WorkerEnvs
from rollforge.envs.base import EnvError
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for


def test_workers_and_the_plain_loop_agree_and_restore_each_other():
    factory, rng = factory_for("CartPole-v1", {}), np.random.default_rng(0)
    plain, later = factory.make(5, Resources(num_workers=0)), factory.make(5, Resources(num_workers=0))
    with contextlib.closing(factory.make(5, Resources(num_workers=2))) as workers:
        np.testing.assert_equal(workers.reset(3), plain.reset(3))
        for action in rng.integers(2, size=(60, 5)):
            np.testing.assert_equal(workers.step(action), plain.step(action))
        assert later.load_state_dict(workers.state_dict())
        workers.reset(99)
        assert workers.load_state_dict(plain.state_dict())
        for action in rng.integers(2, size=(60, 5)):
            expected = plain.step(action)
            np.testing.assert_equal(workers.step(action), expected)
            np.testing.assert_equal(later.step(action), expected)


def test_an_env_with_randomness_of_its_own_reports_that_it_was_not_restored():
    factory = factory_for("toy_envs:Unseeded-v0", {})
    envs = factory.make(1)
    envs.reset(0)
    envs.step(np.array([0]))
    assert not factory.make(1).load_state_dict(envs.state_dict())


def test_costly_envs_get_workers_only_on_a_machine_with_cores_to_spare():
    costly, cheap = factory_for("InvertedPendulum-v5", {}), factory_for("CartPole-v1", {})
    assert isinstance(costly.make(2, Resources(cores=2)), InProcessEnvs)
    assert isinstance(cheap.make(2, Resources(cores=8)), InProcessEnvs)
    with contextlib.closing(costly.make(2, Resources(cores=8))) as envs:
        assert isinstance(envs, WorkerEnvs)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "the robot caught fire"),
        ("die", "exit code 7"),
        ("hang", r"no answer(.|\n)*time.sleep\(600\)"),
    ],
)
def test_a_failing_worker_is_reported_and_leaves_no_process(fault, message):
    envs = factory_for("toy_envs:Counter-v0", {"fault": fault, "fault_at": 2}).make(
        2, Resources(num_workers=2, timeout=2)
    )
    envs.reset(0)
    envs.step(np.zeros((2, 1)))
    with pytest.raises(EnvError, match=message):
        envs.step(np.zeros((2, 1)))
    if fault == "raise":  # the trainer still saves what these carry
        assert len(envs.state_dict()) == 2
        envs.close()
    with pytest.raises(EnvError, match="have ended"):
        envs.state_dict()
    assert not any(process.is_alive() for process in envs._processes)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("Hoper-v5", {}, "did you mean Hopper-v5"),
        ("Hopper-v3", {}, "use Hopper-v5"),
        ("CartPole", {}, "did you mean CartPole-v1"),
        ("no_such_module:Env-v0", {}, "cannot import 'no_such_module'"),
        ("Hopper-v5", {"ctrl_cost": 1}, "unexpected keyword argument 'ctrl_cost'"),
        ("toy_envs:OldStep-v0", {}, "old Gym interface"),
        ("toy_envs:OldReset-v0", {}, "old Gym interface"),
        ("toy_envs:Spaces-v0", {"actions": "vast"}, "MultiDiscrete.* more than 4,096"),
        ("toy_envs:Spaces-v0", {"observations": "text"}, "Text observations"),
    ],
)
def test_an_unusable_env_is_refused_by_name(env_id, options, message):
    with pytest.raises(EnvError, match=message):
        factory_for(env_id, options)
