import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollforge.datamodules.collector import Collector
from rollforge.envs.factories.selection import factory_for


class Stamped:
    version = 0

    def act(self, inputs, memory, explore):
        action = np.zeros((3, 1), np.float32)
        return {"env_action": action, "version": np.full(3, self.version)}


@given(
    st.integers(1, 4),
    st.integers(0, 6),
    st.sampled_from([0, 1, 3, 999]),
    st.lists(st.integers(1, 6), min_size=8, max_size=12),
)
def test_every_transition_is_real_and_every_gap_is_marked(length, spread, lead, sizes):
    envs = factory_for("batch_envs:Clocks-v0", {"length": length, "spread": spread}).make(3)
    collector, policy, chunks = Collector(envs, 0, max_carryover_steps=lead), Stamped(), []
    for policy.version, steps in enumerate(sizes):
        chunks.append(collector.collect(policy, steps)[0])
        assert chunks[-1].shape == (3, steps)
        assert lead or (chunks[-1]["version"] == policy.version).all()
    rows = torch.cat(chunks, 1)
    assert torch.equal(rows["next_observation"], rows["observation"] + torch.tensor([1, 0, 0]))
    assert (rows["reward"] == 1).all()
    ended = (rows["terminated"] | rows["truncated"])[:, :-1]
    assert (rows["observation"][:, 1:] == rows["next_observation"][:, :-1]).all(-1)[~ended].all()
    assert not lead or torch.equal(rows["is_first"][:, 1:], ended)
    if lead == 999:
        assert not rows["truncated"].any()
        assert rows["observation"][2, :, 0].tolist() == [t % (length + 2 * spread) for t in range(sum(sizes))]
