"""Checks of small captured steps, which run both on the pretend device and on a GPU."""

import re
from unittest import mock

import torch

from rollforge.common.errors import log
from rollforge.modules.compile.step import Compiled, Updater
from rollforge.modules.core.optimizer import Adam

WAITING = {
    "boolean_index_put": lambda x: x.index_put((x > 0,), x.flatten()[:3]),
    "list_of_indices": lambda x: x[:, [1, 0]],
    "new_tensor": lambda x: x + x.new_tensor([1.0, 2.0]),
    "inv": torch.linalg.inv,
    "svd": torch.linalg.svdvals,
    "masked_fill": lambda x: x.masked_fill(x > 0, x.sum()),
    "matrix_exp": torch.linalg.matrix_exp,
}


def a_wait_is_refused_and_spoils_no_later_capture(device, operation):
    x = torch.tensor([[2.0, 1.0], [-1.0, 3.0]]).to(device)
    waiting = Compiled("step", lambda x: {"y": WAITING[operation](x)}, list, enabled=True)
    plain = Compiled("step", lambda x: {"y": x @ x}, list, enabled=True)
    with mock.patch.object(log, "info") as notice:
        torch.testing.assert_close(waiting(x=x)["y"].cpu(), WAITING[operation](x.cpu()))
        assert plain(x=x)["y"].tolist() == [[3, 5], [-5, 8]]
    assert notice.call_count == 1 and plain.enabled
    assert re.search("makes the host wait|synchronizing", notice.call_args[0][0])


def each_all_reduce_is_made_as_in_an_eager_step(device):
    def train(captured):
        torch.manual_seed(0)
        layer = torch.nn.Linear(3, 3).to(device)
        adam = Adam(layer.parameters(), 0.1)
        sums = []

        def update(x):
            return {name: adam.minimize(layer(x).square().mean()) for name in ("first", "second")}

        updater = Updater(update, lambda: [*layer.parameters(), *adam.tensors.values()], captured)
        with mock.patch("torch.distributed.all_reduce", lambda total: sums.append(total.add_(0.3).clone())):
            for x in torch.randn(4, 8, 3):
                updater(x=x.to(device))
        assert len(sums) == 8 and updater.compiled == captured
        return [tensor.cpu() for tensor in (*layer.parameters(), *sums)]

    with mock.patch("rollforge.common.ranks.world_size", lambda: 2):
        torch.testing.assert_close(train(captured=True), train(captured=False))
