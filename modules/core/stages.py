"""How an algorithm or a callback has work done before the policy trains, without knowing the run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from lightning.pytorch import Trainer

from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm


class SideRun(Protocol):
    """A checked run of its own, in a subfolder. It goes on from its last checkpoint, if it has one."""

    model: Algorithm
    data: RolloutDataModule

    def train(self) -> None:
        """Enter the stage of this name, and finish the run."""

    def load_policy(self, checkpoint: Path) -> Algorithm:
        """Return the policy of one of this run's checkpoints, on the CPU."""


class StageHost(Protocol):
    """What a run offers to one of its stages."""

    folder: Path
    data: RolloutDataModule
    takes_weights: bool
    """Whether the policy starts from another run's weights."""

    def config(self) -> dict[str, Any]:
        """Return a copy of the run's config, without the callback that offered the stage."""

    def changes(self) -> list[str]:
        """Return the names of that callback's settings that differ from those of the stopped run."""

    def enter(self, name: str) -> None:
        """Announce a stage, and make the run resumable from it. Call this before writing anything."""

    def side_run(self, name: str, config: Mapping[str, Any], overlay: Mapping[str, Any] | None) -> SideRun:
        """Check a run for the subfolder `name`, with the user's `overlay` laid over `config`."""

    def load_policy(self, checkpoint: Path) -> Algorithm:
        """Return the policy of another run's checkpoint, on the CPU."""

    def trainer(self, name: str) -> Trainer:
        """Return a Trainer for one epoch on the CPU, which logs to the subfolder `name`."""


class Stage(Protocol):
    """Work that the first rank does alone. It keeps its results in the run folder, and skips what is done."""

    def prepare(self, host: StageHost) -> None:
        """Check all that can be checked, and write nothing."""

    def run(self) -> None:
        """Do the work, and hand its result to the algorithm or callback that offered the stage."""


@runtime_checkable
class HasStages(Protocol):
    """An algorithm or a callback that needs earlier work. A resumed policy brings the results itself."""

    def earlier_stages(self) -> Sequence[Stage]:
        """Return the stages in order. Every rank calls this, so it must do no work."""
