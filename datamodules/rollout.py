"""The DataModule that streams fresh experience."""

import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar, cast

import torch
from lightning.pytorch import LightningDataModule
from tensordict import TensorDict

from rollforge.common import ranks
from rollforge.common.constructors import section_for
from rollforge.common.devices import CPU, batch_on, drawn_on
from rollforge.common.errors import log, require, require_non_negative, require_positive
from rollforge.common.memory import MemoryEstimate, Needs
from rollforge.common.meter import Meter
from rollforge.common.modes import eval_mode
from rollforge.common.ranks import failing_together
from rollforge.common.seeds import seed_for
from rollforge.datamodules.chunks import require_finite
from rollforge.datamodules.collector import Collector, LearnedReward
from rollforge.datamodules.evaluation import Evaluator, require_same_layout
from rollforge.datamodules.protocols import EnvStepHook, FastSteps, Learner, Policy
from rollforge.envs.arguments import laid_over
from rollforge.envs.backends.tensors import TensorEnv
from rollforge.envs.base import EnvError, EnvSpec, VectorEnv
from rollforge.envs.factories.base import Depth, EnvFactory, Resources
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.factories.trial import SharedSimulator, require_open_at_once
from rollforge.envs.spaces import inference
from rollforge.envs.wrappers import Wrapper, statistics_refusal

UNLIMITED_EPISODE_CUT = 10_000
"""Steps after which a recording or a film cuts an episode of an env that has no time limit."""


class ChunkStream:
    """An endless iterable of chunks."""

    def __init__(self, collect: Callable[[], TensorDict]) -> None:
        self._collect = collect

    def __len__(self) -> int:
        return sys.maxsize  # without a length, Lightning prefetches: data would be one update stale

    def __iter__(self) -> Iterator[TensorDict]:
        while True:
            yield self._collect()


class RolloutDataModule(LightningDataModule):
    """Streams chunks of [num_envs, chunk_steps] transitions, collected by the current policy."""

    fixed_settings: ClassVar[tuple[str, ...]] = ("env_id", "images", "action_mask", "joint_choices")
    """Settings that a resume cannot change."""
    max_carryover_steps: ClassVar[int] = 0
    """With next-step autoreset, how many transitions of an env may wait for the next chunk."""

    def __init__(
        self,
        env_id: str,
        env_kwargs: dict[str, Any] | None = None,
        *,
        num_envs: int = 8,
        chunk_steps: int = 256,
        num_eval_envs: int = 10,
        num_workers: int | None = None,
        wrappers: list[Wrapper] | None = None,
        worker_timeout: float | None = 300.0,
        images: dict[str, bool | dict[str, Any]] | None = None,
        action_mask: inference.MaskSetting = "auto",
        joint_choices: bool = False,
        eval_env_kwargs: dict[str, Any] | None = None,
    ) -> None:
        """
        Args:
            env_id: Any Gymnasium id. `my_module:MyEnv-v0` imports `my_module` first.
            env_kwargs: Arguments for `gymnasium.make`, such as `max_episode_steps`.
            num_envs: Training envs on each rank.
            chunk_steps: Steps that each env takes in one iteration.
            num_eval_envs: The most envs that evaluation plays at once.
            num_workers: Run Gymnasium's own env in this many processes (0: in this one).
                Null chooses the fastest back end.
            wrappers: Gymnasium wrappers, the innermost first. Each is a class's path, or a mapping of
                `wrapper` to that path and of the class's arguments to their values.
            worker_timeout: Seconds that a worker's step may take before the run ends. Null waits for ever.
            images: By observation group, whether it is an image, or its `range` of values and whether its
                `channels` come first or last. A group that is not named is judged by its space.
            action_mask: Where the env says which actions are allowed. `auto` looks in all three places.
            joint_choices: Take an action of several choices as one choice among their combinations.
            eval_env_kwargs: Laid over `env_kwargs` for evaluation, as for held-out data.
        """
        super().__init__()
        self.config_section = section_for(self)
        require_positive(num_envs=num_envs, chunk_steps=chunk_steps, num_eval_envs=num_eval_envs)
        require_positive(worker_timeout=worker_timeout)
        require_non_negative(num_workers=num_workers)
        self.env_id = env_id
        self.env_kwargs = env_kwargs or {}
        self.wrappers = wrappers or []
        self.num_envs = num_envs
        self.chunk_steps = chunk_steps
        self.num_eval_envs = num_eval_envs
        self.num_workers = num_workers
        self.worker_timeout = worker_timeout
        self.images = images or {}
        self.action_mask = action_mask
        self.joint_choices = joint_choices
        self.eval_env_kwargs = eval_env_kwargs or {}
        self.trial: Depth = "step"
        """How far the env may be tried when it is first made."""
        self.env_steps = 0
        """Steps taken so far, summed over envs and ranks."""
        self.lost_chunk = False
        """Whether a failure has cost the latest chunk, so that the envs are ahead of `env_steps`."""
        self._collector_state: dict[str, Any] = {}
        self.meter = Meter()
        self.step_hooks: list[EnvStepHook] = []
        self._collector: Collector | None = None
        self.evaluator = Evaluator(self)
        self.is_training = True
        """False while the policy samples actions for anything else, where no warm-up applies."""

    @functools.cached_property
    def factory(self) -> EnvFactory:
        return factory_for(self.env_id, self.env_kwargs, self.wrappers, self.trial)

    @functools.cached_property
    def eval_factory(self) -> EnvFactory:
        if not self.eval_env_kwargs:
            return self.factory
        factory = factory_for(
            self.env_id,
            laid_over(self.factory.settled_kwargs | self.env_kwargs, self.eval_env_kwargs),
            self.wrappers,
            self.trial,
        )
        require_same_layout(self.factory.spec, factory.spec)
        return factory

    @functools.cached_property
    def spec(self) -> EnvSpec:
        """The env's spec. An algorithm that is attached replaces it with the one that it was built for."""
        return self.read_spaces(inference.ABILITIES)

    def read_spaces(self, abilities: Collection[inference.Ability]) -> EnvSpec:
        """Return the env's spec, as an algorithm with these abilities sees it."""
        factory, guesses = self.factory, "float images" in abilities
        findings, offered = factory.findings, factory.offered_masks
        spec = inference.read_images(
            factory.spec, factory.spaces[0], self.images, guesses, findings.observations
        )
        mask = inference.choose_mask(spec, offered, self.action_mask, tried=findings.masks is not None)
        found_no_mask = self.action_mask == "auto" and not offered
        return inference.with_abilities(spec, mask, abilities, self.joint_choices, found_no_mask)

    def require_usable_mask(self) -> None:
        if self.action_mask == "auto":
            inference.require_usable_mask(self.spec, self.factory.offered_masks)

    def explain_spaces(self) -> list[str]:
        return list(inference.explain(self.spec, self.factory.offered_masks))

    @property
    def device(self) -> torch.device:
        """Where the learner is."""
        return self.trainer.strategy.root_device if self.trainer else CPU

    @property
    def max_episode_steps(self) -> int:
        return self.spec.max_episode_steps or UNLIMITED_EPISODE_CUT

    @property
    def training_envs(self) -> int:
        """How many envs each rank steps in order to train."""
        return self.num_envs

    def describe_source(self) -> str:
        """Say where one rank's chunks come from, once training is set up."""
        return f"{self.num_envs} x {self.env_id} ({self.collector.envs.backend})"

    @property
    def chunk_size(self) -> int:
        """Transitions in one rank's chunk."""
        return self.num_envs * self.chunk_steps

    @property
    def steps_before_chunk(self) -> int:
        """`env_steps` as it was before the latest chunk."""
        return max(0, self.env_steps - self.chunk_size * ranks.world_size())

    @property
    def _progress(self) -> float:
        """The share of the learner's budget that is spent, or 1 if it has none."""
        total = self.trainer and cast(Learner, self.trainer.lightning_module).total_steps
        return min(1.0, self.env_steps / total) if total else 1.0

    @property
    def collector(self) -> Collector:
        assert self._collector is not None, "the training envs exist only during fit"
        return self._collector

    def check(self, ranks_on_this_machine: int = 1) -> None:
        """Refuse settings that do not fit the env or the machine."""
        MemoryEstimate(ranks_on_this_machine).add(self.memory_needs())  # all that a plain Trainer checks
        self.require_no_statistics()
        require(
            self.factory.takes_workers or not self.num_workers,
            f"data.num_workers does not apply: {self.env_id} steps its batch itself",
        )
        tasks = self.eval_factory.spec.training_tasks  # which checks `eval_env_kwargs` too
        require(
            self.num_envs % tasks == 0,
            f"data.num_envs must be a multiple of the {tasks} training tasks, but is {self.num_envs}",
        )

    def require_no_statistics(self) -> None:
        if name := self.factory.running_normalizer_name:
            raise statistics_refusal(f"{name}, which is part of {self.env_id},")

    def require_open_at_once(self, *counts: int, remedy: str) -> None:
        """Refuse an env of which vector envs of these sizes cannot be open together, such as a real robot."""
        try:
            if sum(counts) > 1:
                require_open_at_once(self.factory, self.make_envs, counts, self.num_workers)
        except SharedSimulator as error:
            raise EnvError(f"the envs of {self.env_id} interfere ({error}): {remedy}") from error
        except EnvError as error:
            cause = str(error).splitlines()[0]
            raise EnvError(f"a second {self.env_id} cannot be opened ({cause}): {remedy}") from error

    @property
    def env_bytes(self) -> int:
        """The least that one env takes: an observation, and most of a kilobyte for its random generator."""
        return self.spec.observation_size + 800

    def memory_needs(self) -> Needs:
        """Return the bytes that one rank is sure to need, by the setting that they grow with."""
        observation = self.spec.observation_size * (1 if self.spec.image_shape else 4)
        chunk = self.chunk_size * (2 * observation + 10)  # with an action, a reward and two flags
        return {"data.num_envs or data.chunk_steps": chunk, "data.num_envs": self.num_envs * self.env_bytes}

    @property
    def _keeps_info(self) -> bool:
        return False

    def make_envs(self, num_envs: int, held_out: bool = False) -> VectorEnv:
        cores = ranks.cores_per_rank(self.trainer.num_devices if self.trainer else 1)
        resources = Resources(
            cores,
            self.num_workers,
            self.worker_timeout,
            str(self.device),
            self._keeps_info and not held_out,
            self.spec.expects_no_mask,
        )
        return (self.eval_factory if held_out else self.factory).make(num_envs, resources, held_out)

    def show_steps_to(self, *candidates: object) -> None:
        """Call `on_env_step` of those that have it: the algorithm first, and then the callbacks."""
        self.step_hooks = [each for each in candidates if isinstance(each, EnvStepHook)]

    def setup(self, stage: str) -> None:
        if self.trainer:
            self.show_steps_to(self.trainer.lightning_module, *self.trainer.callbacks)  # type: ignore[attr-defined]
        if stage == "fit" and self._collector is None:
            self._collector = self._collector_for(self.make_envs(self.num_envs))
            self.lost_chunk = False

    def _collector_for(self, envs: VectorEnv) -> Collector:
        envs.set_progress(self._progress)
        return Collector(
            envs,
            seed_for("envs", ranks.rank()),
            self.step_hooks,
            spec=self.spec,
            device=self.device if self._collects_tensors(envs) else None,
            max_carryover_steps=self.max_carryover_steps,
        )

    def _collects_tensors(self, envs: VectorEnv) -> bool:
        """Steps stay on the device, unless the envs, the policy or a callback work on arrays."""
        if not (isinstance(envs, TensorEnv) and self.trainer):
            return False
        policy = cast(Learner, self.trainer.lightning_module)
        on_host = self.step_hooks if policy.takes_tensors else [policy]
        if on_host and envs.device != CPU:
            log.info(f"{type(on_host[0]).__name__} works on arrays, so each step is copied to the host.")
        return not on_host

    def record_rollouts(self, make: Callable[[VectorEnv], FastSteps] | None) -> None:
        if make and self._collector:
            self._collector.fast_steps = make(self._collector.envs)

    def teardown(self, stage: str) -> None:
        if self._collector:
            self._collector.envs.close()
        self._collector = None
        self.evaluator.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def train_dataloader(self) -> ChunkStream:
        return ChunkStream(self._collect)

    @contextlib.contextmanager
    def _risking_chunk(self, steps_before: int) -> Iterator[None]:
        """If the block fails on any rank, all of them go back to the end of the last whole iteration."""
        try:
            with failing_together():
                yield
        except Exception:
            self.env_steps = steps_before
            self.lost_chunk = True
            raise

    def _collect(self) -> TensorDict:
        assert self.trainer is not None
        policy = cast(Learner, self.trainer.lightning_module)
        self.collector.envs.set_progress(self._progress)
        with self._risking_chunk(self.env_steps):
            with eval_mode(policy):
                chunk, episodes = self.collector.collect(policy, self.chunk_steps)
            self.env_steps += self.chunk_size * ranks.world_size()
            self._require_finite(chunk, "observation", "action", "next_observation")
        for episode in episodes:
            self.meter.add({f"episode_{name}": value for name, value in episode.items() if name != "env"})
        for key, (mean, count) in self.collector.info_means.items():
            self.meter.add({f"info/{key}": mean}, count)
        return chunk

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch_on(batch, device)

    def _require_finite(self, chunk: TensorDict, *fields: str) -> None:
        require_finite(chunk, fields, self.steps_before_chunk // (self.num_envs * ranks.world_size()))

    def accept(self, chunk: TensorDict) -> None:
        """Take the latest chunk back, with the rewards that the learner will consume."""
        with self._risking_chunk(self.steps_before_chunk):
            self._require_finite(chunk, "reward")
        self._latest = chunk

    def sample_recent(self, count: int, within: int, generator: torch.Generator) -> TensorDict:
        """Draw `observation`, `action` and `next_observation` from the newest `within` transitions."""
        rows = self._latest.select("observation", "action", "next_observation")
        rows = rows[:, -max(1, within // self.num_envs) :].reshape(-1)
        return rows[torch.randint(len(rows), (count,), **drawn_on(self.device, generator))]

    def evaluate(
        self, policy: Policy, episodes: int, learned_reward: LearnedReward | None = None
    ) -> dict[str, float]:
        """Score a policy on envs of its own, from the same starts every time. Tasks get equal shares."""
        return self.evaluator.play(policy, episodes, learned_reward).scores

    def state_dict(self) -> dict[str, Any]:
        # Envs that have failed may be past saving. What they carry is then taken from the previous save.
        with contextlib.suppress(EnvError) if self.lost_chunk else contextlib.nullcontext():
            if self._collector:
                self._collector_state = self._collector.state_dict()
        own = {"collector": self._collector_state, "lost_chunk": self.lost_chunk, "meter": self.meter.totals}
        return {"env_steps": self.env_steps, "ranks": ranks.gather(own)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.env_steps = state_dict["env_steps"]
        own = ranks.own_share(state_dict["ranks"])
        restored = False
        if own:
            self.meter.totals = dict(own["meter"])
            self._collector_state = own["collector"]
        if own and own["collector"]:  # a plain Trainer may have saved only after the envs were closed
            restored = self.collector.load_state_dict(own["collector"]) and not own.get("lost_chunk")
        if not restored:
            self.collector.envs.set_progress(self._progress)
            log.info("The envs could not be put back mid-episode, so new episodes start.")
            self.collector.restart(seed_for("envs", ranks.rank(), self.env_steps))
