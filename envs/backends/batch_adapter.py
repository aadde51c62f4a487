"""What the back ends share whose env is one object that steps a whole batch."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from rollforge.envs.backends.attributes import LARGE, Attributes
from rollforge.envs.backends.global_rng import GlobalUse, OwnStreams, tie_spaces_to_numpy
from rollforge.envs.backends.state import from_plain, to_plain
from rollforge.envs.base import EnvError, MaskSource, VectorEnv
from rollforge.envs.errors import blaming
from rollforge.envs.spaces.layout import Space
from rollforge.envs.wrappers import Statistics


class BatchedEnvAdapter(VectorEnv):
    """Names the env in its faults, gives it streams of the global generators, and saves it if it can be.

    Args:
        name: The env's id.
        make: Returns the env, for a number of envs.
        num_envs: That number.
        use: The global generators that it draws from.
        time_limit: One that `make` had no way to pass on.
    """

    spaces: tuple[Space, Space]
    """Of one env's observations and actions."""
    expects_no_mask = False
    """Whether an action mask that turns up in the `info` must stop the run."""

    def __init__(
        self, name: str, make: Callable[[int], Any], num_envs: int, use: GlobalUse, time_limit: int | None
    ) -> None:
        self._name = name
        self._make = make
        self.num_envs = num_envs
        self._time_limit = time_limit
        self._use = use
        self._streams = OwnStreams(use.names)
        self._seed = 0
        self._steps = 0
        self._made_with: int | None = None
        self._reopen()

    def _reopen(self) -> None:
        self._attributes: Attributes | None = None
        with blaming(f"{self._name}, when it was made,"):
            with self._streams:
                self.env = self._make(self.num_envs)
            try:
                tie_spaces_to_numpy(self.env)
                self._adopt()
            except BaseException:
                self.close()
                raise

    @abstractmethod
    def _adopt(self) -> None:
        """Read the spaces of a new `env`, or refuse it."""

    @abstractmethod
    def _saved(self) -> dict[str, Any] | None:
        """Return the env's state as plain data, or None if part of it is out of reach."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> bool:
        """Restore an env that has just been reset."""

    @abstractmethod
    def running_normalizer_name(self) -> str:
        """Return the name of a part that normalises by running statistics, or an empty text."""

    @abstractmethod
    def fixed_statistics(self) -> Statistics:
        """Return the statistics that its parts normalise by, and no longer change."""

    def offered_masks(self) -> dict[MaskSource, Any]:
        """Return each mask that the envs have now beside their observations, as [B, options]."""
        return {}

    def _require_size(self, size: object) -> None:
        if size != self.num_envs:
            raise EnvError(
                f"{self._name} has a batch of {size} where {self.num_envs} envs were asked for. Training and "
                "evaluation each make their own, so its entry point must take an argument num_envs"
            )

    @contextlib.contextmanager
    def _calling(self, moment: str) -> Iterator[None]:
        with blaming(f"the batch of {self._name}, {moment},"), self._streams:
            yield

    def _stepping(self) -> contextlib.AbstractContextManager[None]:
        self._steps += 1
        return self._calling(f"at its step {self._steps}")

    @contextlib.contextmanager
    def _resetting(self, seed: int) -> Iterator[None]:
        if self._use.when_made and self._made_with != seed:  # what its constructor drew must follow the seed
            self.close()
            self._streams.seed(seed + 2**31)
            self._reopen()
            self._made_with = seed
        self._seed = seed
        self._steps = 0
        self._streams.seed(seed)
        with self._calling("at its first reset"):
            yield
        self._attributes = self._attributes or Attributes(self.env)

    def state_dict(self) -> list[dict[str, Any]]:
        with self._calling("when it was saved"):
            own = self._saved()
        shared = {"seed": self._seed, "steps": self._steps, "streams": to_plain(self._streams.states)}
        if own is None and self._attributes:
            shared["attributes"] = self._attributes.changes(LARGE)
        return [{"batch": own, "kind": type(self).__name__, "num_envs": self.num_envs, **shared}]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        saved = state[0]
        if (saved.get("kind"), saved.get("num_envs")) != (type(self).__name__, self.num_envs):
            return False
        self.reset(saved["seed"])
        self._use = self._use._replace(when_made=False)  # a new env would have lost what this one carries
        if not saved["batch"]:
            assert self._attributes is not None
            self._attributes.restore(saved.get("attributes", {}))
            return False
        with self._calling("when it was restored"):
            restored = self._restore(saved["batch"])
        self._steps = saved["steps"]
        self._streams.restore(from_plain(saved["streams"]))
        return restored

    def close(self) -> None:
        with self._calling("when it was closed"):
            self.env.close()
