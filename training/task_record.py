"""The record of the task that a run trains on, and how today's task differs from a checkpoint's.

A checkpoint's config and spec hold most of the record. Its `task` entry has the rest, and what an earlier
release did not record is taken to be unchanged.
"""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from rollforge.common.descriptions import arguments_of
from rollforge.common.errors import require
from rollforge.common.io.stored_file import header
from rollforge.common.sources import Sources
from rollforge.datamodules.evaluation import EvalSettings
from rollforge.datamodules.protocols import EnvStepHook
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.factories import lookup
from rollforge.envs.spaces.inference import OTHER_UNITS_REMEDY
from rollforge.envs.spaces.layout import named_leaves
from rollforge.envs.wrappers import class_of
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.hooks import ChunkHook, RewardHook
from rollforge.training.config.config import Config
from rollforge.training.config.parser import Sections
from rollforge.training.config.stored import as_list, setting_at

_SCORING = {
    "data.eval_env_kwargs": {},
    "run.eval_stochastic": False,
    "run.eval_max_steps": EvalSettings.max_steps,
}
"""The settings that decide what an evaluation scores, with their defaults."""
_HOW_IT_RUNS = ("backend", "device", "disable_env_checker", "render_mode", "vectorization_mode")
"""Arguments of an env that leave its task as it is."""

Settings = dict[str, Any]


class Differences(NamedTuple):
    """The names of the settings and files that have changed, by what they belong to."""

    env: Sequence[str] = ()
    reward: Sequence[str] = ()
    scoring: Sequence[str] = ()

    @property
    def outdate_experience(self) -> bool:
        return bool(self.env or self.reward)

    @property
    def names(self) -> list[str]:
        """Any of them outdates the scores."""
        return [*dict.fromkeys([*self.env, *self.reward, *self.scoring])]


def _plain(value: Any) -> Any:
    """Return a value as JSON would give it back. An object of another kind stands as its type's name."""

    def stand_in(each: Any) -> Any:
        if isinstance(each, np.ndarray | np.generic) and each.size <= 10_000:
            return each.tolist()
        return getattr(each, "__qualname__", type(each).__qualname__)

    return json.loads(json.dumps(value, default=stand_in, skipkeys=True), parse_constant=str)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(each)
    else:
        yield value


def _env_settings(config: Sections, registered: Settings) -> Settings:
    """Return what makes the env. A config's arguments win over those that the env is registered with."""
    arguments = registered | (setting_at(config, "data.env_kwargs") or {})
    settings = {f"data.env_kwargs.{name}": x for name, x in arguments.items() if name not in _HOW_IT_RUNS}
    return settings | {key: setting_at(config, key) or None for key in ("data.env_id", "data.wrappers")}


def _registration(env_id: str) -> tuple[list[Any], Settings]:
    """Return the code that makes an env and the arguments that it is registered with, if there is an env."""
    if not env_id:
        return [], {}
    registered = lookup.find(env_id)
    entry_point = registered.entry_point or registered.vector_entry_point
    preset = registered.kwargs | getattr(entry_point, "keywords", {})
    return [lookup.creator_of(entry_point)], {
        name: x for name, x in preset.items() if name not in _HOW_IT_RUNS
    }


def env_makers(data: RolloutDataModule) -> tuple[list[Any], Settings, list[str]]:
    """Return the env's code, the arguments that it is registered with, and all texts among its arguments."""
    creators, preset = _registration(data.env_id)
    given = [*_leaves([preset, data.env_kwargs, data.wrappers])]
    code = [*creators, *map(class_of, data.wrappers), *filter(callable, given)]
    return code, preset, [each for each in given if isinstance(each, str)]


def _shapes_reward(callback: object) -> bool:
    """A callback's `reward_settings` names the settings that do so. Without it, all of them may."""
    may = isinstance(callback, ChunkHook | EnvStepHook) and getattr(callback, "reward_settings", None) != ()
    return may or isinstance(callback, RewardHook)


def _counted(callback: object, arguments: Mapping[str, Any]) -> Settings:
    names = getattr(callback, "reward_settings", arguments)
    return {f"{type(callback).__name__}.{name}": arguments[name] for name in names if name in arguments}


def _entries(config: Sections) -> list[Sections]:
    return [each for each in as_list(setting_at(config, "trainer.callbacks")) if isinstance(each, dict)]


def trained_controller(checkpoint: dict[str, Any], model: Algorithm) -> dict[str, Any]:
    """Return what a robot's controller needs beside the policy, as it was in training."""
    today = model.data.factory.controller(model.unread_groups)
    return dict(header(checkpoint).get("task", {}).get("controller", today))


class TaskRecord:
    """Today's task: the env's spaces, arguments and files, and the callbacks that shape its reward.

    Making it refuses an env whose spaces do not fit the checkpoint's policy.

    Args:
        config: The settings, with the checkpoint that the task is held against.
        model: The algorithm, attached to its data module.
        callbacks: Those of the config, and then the live ones.
    """

    def __init__(self, config: Config, model: Algorithm, callbacks: Sequence[object] = ()) -> None:
        self._config, self._stored = config, config.stored
        self._then = header(config.checkpoint) if config.has_policy else {}
        self._recorded: dict[str, Any] = self._then.get("task", {})
        if self._then:
            model.require_same_spaces(config.checkpoint)
        data = model.data
        self._spec = asdict(model.spec)
        code, preset, given = env_makers(data)
        self._env_sources = Sources(code, given)

        entries = _entries(config.resolved)
        paths = [each["class_path"] for each in entries]
        self._shapers = {path: x for path, x in zip(paths, callbacks, strict=False) if _shapes_reward(x)}
        live = [each for each in callbacks[len(entries) :] if _shapes_reward(each)]
        texts = [each for each in _leaves(self._reward_settings(config.resolved)) if isinstance(each, str)]
        self._reward_sources = Sources(map(type, [*self._shapers.values(), *live]), texts)
        self._own = _plain(
            {
                "registered": preset,
                "first_actions": [
                    [name, getattr(leaf, "start", None)]
                    for name, leaf in named_leaves(data.factory.spaces[1])
                ],
                "controller": data.factory.controller(model.unread_groups),
                "settled_kwargs": data.factory.settled_kwargs,
                "reward_callbacks": list(self._shapers),
                "live_rewards": [[type(each), _counted(each, arguments_of(each))] for each in live],
            }
        )
        require(
            not self._differs("first_actions"),
            f"this env's actions have other names or first values than in training: {OTHER_UNITS_REMEDY}",
        )

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint's `task` entry."""
        sources = {"env_files": self._env_sources.inputs(), "reward_files": self._reward_sources.inputs()}
        return dict(self._own | sources)

    def against(self, checkpoint: dict[str, Any], stored: Sections) -> "TaskRecord":
        """Return this record, held against another run's checkpoint and its config."""
        other = copy.copy(self)
        other._then, other._stored = header(checkpoint), stored
        other._recorded = other._then.get("task", {})
        return other

    def _differs(self, key: str) -> bool:
        return key in self._recorded and self._recorded[key] != self._own[key]

    def require_same_controller(self) -> None:
        """Refuse a file that was edited so that the actions drive other joints, or with other gains."""
        edited = self._env_sources.edited_since(self._recorded.get("env_files", {}))
        then, now = self._recorded.get("controller", {}), self._own["controller"]
        keys = [key for key in then if key in now and then[key] != now[key]]
        require(
            not (edited and keys),
            f"{', '.join(edited)} has changed since training, and with it the controller's "
            f"{', '.join(keys)}: restore the file. To try the edited one, give it another name and pass that "
            "in data.env_kwargs",
        )

    def _reward_settings(self, config: Sections) -> Settings:
        paths = {*self._shapers, *self._recorded.get("reward_callbacks", ())}
        entries = [each for each in _entries(config) if each.get("class_path") in paths]
        settings: Settings = {"trainer.callbacks": [each["class_path"] for each in entries]}
        for entry in (each for each in entries if each["class_path"] in self._shapers):
            for name, value in _counted(
                self._shapers[entry["class_path"]], entry.get("init_args", {})
            ).items():
                settings.setdefault(name, []).append(value)  # a class may be there twice
        return settings

    def env_differences(self) -> list[str]:
        stored, files = self._stored, self._recorded.get("env_files", {})
        then = _env_settings(stored, self._recorded.get("registered", self._own["registered"]))
        now = _env_settings(self._config.resolved, self._own["registered"])
        names = _changed(then, now, {**then, **now}, files, self._env_sources)
        if not names and _limits(self._then["spec"], self._spec) != _limits(self._spec, self._then["spec"]):
            names.append("the env's time limit or the bounds of its observations")
        return names

    def differences(self) -> Differences:
        stored, resolved = self._stored, self._config.resolved
        then, now = self._reward_settings(stored), self._reward_settings(resolved)
        shared = [name for name in then if name in now]  # a callback may have gained a setting
        reward = _changed(then, now, shared, self._recorded.get("reward_files", {}), self._reward_sources)
        if self._differs("live_rewards"):
            reward.append("trainer.callbacks")
        scoring = [
            key
            for key, unset in _SCORING.items()
            if (setting_at(stored, key) or unset) != (setting_at(resolved, key) or unset)
        ]
        return Differences(self.env_differences(), reward, scoring)


def _limits(spec: Mapping[str, Any], other: Mapping[str, Any]) -> Any:
    """Return a spec's time limit, and its groups' bounds if the other spec has groups too."""
    groups = spec["groups"] if other["groups"] else ()
    return spec["max_episode_steps"], [(each["low"], each["high"]) for each in groups]


def _changed(
    then: Settings, now: Settings, names: Iterable[str], files: Mapping[str, str], sources: Sources
) -> list[str]:
    """Return the settings and the files that differ. A file that has only moved is no change."""

    def is_same(name: str) -> bool:
        old, new = (_plain(each.get(name)) for each in (then, now))
        moved = (
            isinstance(old, str) and isinstance(new, str) and files.get(old, "") == sources.digests.get(new)
        )
        return bool(old == new or moved)

    return [name for name in names if not is_same(name)] + sources.lost_since(files)
