"""One of three ranks that try the local sum."""

import pytest
import torch
import torch.distributed as dist

from rollforge.common.local_sum import LocalSum


def sum_as(rank, store):
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=3)
    local_sum = LocalSum()
    for tensor in (torch.arange(1e6) * rank, torch.tensor(rank), torch.full((2, 3), rank / 4).bfloat16()):
        expected = tensor.clone()
        dist.all_reduce(expected)
        local_sum(tensor)
        assert torch.equal(tensor, expected)
    if rank < 2:  # the last has left
        with pytest.raises(ConnectionError):
            local_sum(torch.ones(1))
