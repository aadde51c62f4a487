import torch
from torch import nn

from rollforge.modules.networks.weight_norm_mlp import WeightNormMLP


def test_each_units_incoming_weights_get_length_one():
    network = WeightNormMLP(1, [2, 2], 0.01)
    network.weights[0].data = torch.tensor([[[3.0, 0.0], [4.0, 2.0]]])
    network.project()
    torch.testing.assert_close(network.weights[0].data, torch.tensor([[[0.6, 0.0], [0.8, 1.0]]]))


def test_a_member_is_torchs_layers_in_both_modes_with_their_gradient():
    ours = WeightNormMLP(2, [3, 5, 4], 0.1)
    first, second = nn.BatchNorm1d(3, 1e-3, 0.1), nn.BatchNorm1d(5, 1e-3, 0.1)
    theirs = nn.Sequential(first, nn.Linear(3, 5, bias=False), second, nn.ReLU(), nn.Linear(5, 4, bias=False))
    theirs[1].weight.data, theirs[4].weight.data = (weight.data[1].T for weight in ours.weights)
    for training in (True, True, False):
        x = (2 + 3 * torch.randn(8, 3)).requires_grad_()
        outputs = ours(x, batch_statistics=training)[1], theirs.train(training)(x)
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in outputs))
