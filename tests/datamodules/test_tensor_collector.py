import pytest
import torch
from running import TINY, fit, learned, metrics

import rollforge
from rollforge.envs.backends.tensors import TensorEnv
from rollforge.modules.core.policy import Acting

MEMORY = "--model.actor.memory lstm --model.actor.memory_size 4"


@pytest.mark.parametrize(("algorithm", "flags"), [("ppo", MEMORY), ("xqc", "--data.num_envs 2")])
def test_a_run_on_tensors_learns_and_logs_what_it_does_on_arrays(tmp_path, monkeypatch, algorithm, flags):
    flags = [TINY[algorithm], flags, "--data.env_id tensor_envs:Drift-v0 --run.total_steps 80"]
    with monkeypatch.context() as patch:
        patch.delattr("rollforge.datamodules.collector.means_per_step")  # which chunks of arrays need
        fit(tmp_path / "tensors", *flags)
    monkeypatch.setattr(Acting, "takes_tensors", False)
    monkeypatch.delattr(TensorEnv, "step_from")
    fit(tmp_path / "arrays", *flags)
    torch.testing.assert_close(learned(tmp_path / "tensors"), learned(tmp_path / "arrays"))
    row = metrics(tmp_path / "tensors")[-1]
    assert row == pytest.approx(metrics(tmp_path / "arrays")[-1], abs=1e-5)
    assert {"info/late", "episode_success", "episode_distance"} <= row.keys()


def test_a_subclass_with_an_act_of_its_own_is_not_bypassed():
    class Own(rollforge.SAC):
        def act(self, inputs, memory, explore):
            return super().act(inputs, memory, False)

    class Plain(rollforge.SAC):
        pass

    assert [each().takes_tensors for each in (Own, Plain)] == [False, True]
