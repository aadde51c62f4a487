"""`examples/eye.py`, as it was released."""

from torch import nn


class Eye(nn.Sequential):
    """An encoder of images, which come as [N, channels, height, width] with values from 0 to 1."""

    def __init__(self, shape: tuple[int, ...], width: int = 16) -> None:
        super().__init__(nn.Conv2d(shape[0], width, kernel_size=3, stride=3), nn.ELU(), nn.Flatten())
