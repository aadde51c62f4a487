"""`examples/thrift.py`, as it was released."""

from lightning.pytorch import Callback
from tensordict import TensorDict

from rollforge import Algorithm


class Thrift(Callback):
    """Charges for every action above the lowest. It works under any algorithm with continuous actions."""

    def __init__(self, price: float = 1.0) -> None:
        """
        Args:
            price: Reward lost per step and unit of raw action, which runs from -1 to 1.
        """
        self.price = price

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        cost = self.price * (chunk["action"].clamp(-1, 1) + 1).sum(-1)
        chunk["reward"] = chunk["reward"] - cost
        algorithm.record({"thrift/cost": cost.mean().item()})
