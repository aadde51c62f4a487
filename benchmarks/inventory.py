"""A shop's stock, as a user would write it: raw quantities in, and money out. Nothing is normalised."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
DAYS = 365
LARGEST_ORDER = 500.0


class Inventory(gym.Env[Vector, Vector]):
    """An order takes two days to arrive. Demand follows the seasons, and what cannot be met is lost.

    The observation is the stock, the two orders on their way, the expected demand and the day.
    """

    observation_space = gym.spaces.Box(0, np.inf, (5,))
    action_space = gym.spaces.Box(0, LARGEST_ORDER, (1,))

    def __init__(self, reward_unit: float = 1.0) -> None:
        self.reward_unit = reward_unit

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        return self._begin_day(0, 300.0, 0.0, 0.0), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        stock, arriving, later, expected, day = self.state
        order = float(action[0])
        available = min(stock + arriving, 2_000.0)
        demand = max(0.0, self.np_random.normal(expected, 30.0))
        sold = min(available, demand)
        left = available - sold
        profit = 50 * sold - 30 * order - 2 * left - 10 * (demand - sold)
        return self._begin_day(day + 1, left, later, order), profit * self.reward_unit, False, False, {}

    def _begin_day(self, day: float, stock: float, arriving: float, later: float) -> Vector:
        self.state = [stock, arriving, later, 120 + 50 * math.sin(math.tau * day / DAYS), day]
        return np.array(self.state, np.float32)


def in_lots() -> gym.Env[Vector, Any]:
    """Return the env with discrete actions, which order from 0 to 10 lots of 50."""
    lots: gym.spaces.Discrete[Any] = gym.spaces.Discrete(11)
    return gym.wrappers.TransformAction(Inventory(), lambda count: np.array([50.0 * count]), lots)


def base_stock_return(episodes: int = 100) -> float:
    """Return what the textbook rule earns: order up to three days' expected demand, and 60 more."""
    env = Inventory()
    total = 0.0
    for seed in range(episodes):
        seen, _ = env.reset(seed=seed)
        for _ in range(DAYS):
            shortfall = 3 * seen[3:4] + 60 - seen[:3].sum()
            seen, profit, *_ = env.step(shortfall.clip(0, LARGEST_ORDER))
            total += profit
    return total / episodes


gym.register("Inventory-v0", f"{__name__}:Inventory", max_episode_steps=DAYS)
gym.register("InventoryLots-v0", f"{__name__}:in_lots", max_episode_steps=DAYS)
