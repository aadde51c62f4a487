"""Periodic evaluation, and the stop at a target return."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from rollforge.common.modes import eval_mode
from rollforge.modules.core.algorithm import algorithm_of, is_due
from rollforge.modules.core.hooks import RevisedReward, RewardModel


class Evaluation(Callback):
    """Scores the deterministic policy at the start, every `every` env steps, and at the end.

    With 0 `episodes` it does nothing, and `latest` and `best` stay empty.

    Where a reward model replaces the env's reward, `best` and `stop_return` go by the learned return,
    unless `by_true_reward`: a user who has no true reward must get the same run. Once that reward is
    revised, the next evaluation is the best so far.
    """

    def __init__(
        self, every: int | None, episodes: int, stop_return: float | None = None, by_true_reward: bool = False
    ) -> None:
        self.by_true_reward = by_true_reward
        self.every, self.episodes, self.stop_return = every, episodes, stop_return
        self.latest: dict[str, float] = {}
        """The latest scores, with their `env_steps`."""
        self.best: dict[str, float] = {}

    def _merit(self, scores: dict[str, float]) -> float:
        true_return = scores["eval_return"]
        return true_return if self.by_true_reward else scores.get("eval_learned_return", true_return)

    def reached_target(self, env_steps: int) -> bool:
        """Whether the policy at `env_steps` has been seen to reach `stop_return`."""
        if self.stop_return is None or self.latest.get("env_steps") != env_steps:
            return False
        return self._merit(self.latest) >= self.stop_return

    def _evaluate(self, trainer: Trainer) -> None:
        algorithm = algorithm_of(trainer)
        data = algorithm.data
        if not self.episodes or self.latest.get("env_steps") == data.env_steps:
            return
        models: list[RewardModel] = algorithm.hooks(RewardModel)
        learned_reward = models[-1].learned_reward if models else None
        with eval_mode(algorithm):  # for an algorithm that evaluates in a way of its own
            own = algorithm.evaluate(self.episodes, learned_reward) if trainer.is_global_zero else {}
        scores = trainer.strategy.broadcast(own)
        algorithm.record(scores)
        self.latest = {"env_steps": data.env_steps, **scores}
        if revision := sum(each.reward_revision for each in algorithm.hooks(RevisedReward)):
            self.latest["reward_revision"] = revision
        outdated = not self.by_true_reward and self.best.get("reward_revision", 0) != revision
        if not self.best or outdated or self._merit(scores) > self._merit(self.best):
            self.best = self.latest
        if data.env_steps and self.reached_target(data.env_steps):
            trainer.should_stop = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.every and not self.latest:
            self._evaluate(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if is_due(trainer, self.every):
            self._evaluate(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._evaluate(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest, "best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.latest, self.best = state_dict["latest"], state_dict["best"]
