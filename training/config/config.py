"""One run's settings, gathered from its checkpoint, its config files, its flags and Python objects."""

import contextlib
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, Trainer

from rollforge.common import ranks
from rollforge.common.errors import require
from rollforge.common.io import stored_file
from rollforge.common.io.config_files import PRESETS, expand_variables, find_config, read_config
from rollforge.common.io.stored_file import header
from rollforge.common.seeds import seeded
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.config import live
from rollforge.training.config.kept import with_stored_settings
from rollforge.training.config.lightning_cli import RollforgeCLI
from rollforge.training.config.parser import Sections, Setting, require_values, watching_imports
from rollforge.training.config.settings import RunSettings
from rollforge.training.config.stored import (
    as_list,
    for_acting,
    setting_at,
    stored_config,
    take_setting,
    with_moved_classes,
)
from rollforge.training.config.trust import Gate, is_harmless, names_in


class Parts(NamedTuple):
    """The objects that a config describes."""

    model: Algorithm
    data: RolloutDataModule
    callbacks: list[Callback]
    """Those that the config names, in its order, and then the live ones."""
    trainer: dict[str, Any]
    """The Trainer's other arguments."""
    instantiate_trainer: Callable[..., Trainer]
    """Makes the Trainer, given the arguments that a run has settled."""


class Config:
    """Checked settings. Later ones win: the checkpoint's config, and then each of `settings` in turn.

    Args:
        settings: Pairs of a flag's name and its value, which may be text, plain data or a live object.
        command: The command whose settings these are. Only `fit` takes from a checkpoint what training needs.
        folders: Places that may hold the user's own modules, besides the folders of the config files.
        parent: The config of the run that this one serves, whose trust and live objects it shares.
    """

    def __init__(
        self,
        settings: Iterable[Setting],
        command: str = "fit",
        folders: Sequence[Path] = (),
        parent: "Config | None" = None,
    ) -> None:
        self.command = command
        self.checkpoint_path: Path | None = None
        self.checkpoint: dict[str, Any] = {}
        self.stored: Sections = {}
        """The checkpoint's own config."""
        self.live: live.LiveObjects = {}
        self.flagged: set[str] = set()
        """The settings that were given one by one, and not in a file."""
        self.code_folders: list[str] = []
        """The folders of the user's configs, which may hold their envs and classes."""
        self._trusted: set[str] = set(parent._trusted) if parent else set()
        self._known: set[str] = set(parent._known) if parent else set()
        """The classes and envs that are in use already, by the user's choice or past the gate."""
        self._origin: Path | None = parent._origin if parent else None
        """The checkpoint that these settings came from, in whole or in part."""
        self._presets: list[Sections] = []
        own = [each for name, value in settings for each in self._take(name, value)]
        self._named = {path.rpartition(".")[2]: path for each in own for path in _classes_in(*each)}
        """The paths of the classes in the user's own settings, by their names."""
        self._search(folders, own)
        if self.checkpoint_path:
            own.insert(0, ("config", self._admit_checkpoint(self.checkpoint_path)))
        elif self._origin:  # a stage's settings, which the parent's checkpoint may have held as mere data
            admitted = self._admit([each for each in own if each[0] == "config"])
            own = [("config", admitted), *(each for each in own if each[0] != "config")]
        self._parse(own)
        self._require_live_objects(parent.live if parent else {})
        given = self._cli.config.run
        self.run = RunSettings(**self.resolved["run"], resume=given.resume, same_task=given.same_task)

    def _take(self, name: str, value: Any) -> Iterator[Setting]:
        """Yield what the parser needs of one setting, and keep the rest."""
        if name == "ckpt_path":
            self.checkpoint_path = (
                None if value in (None, "null") else Path(expand_variables(str(value))).expanduser()
            )
        elif live.canonical(name) == "run.trust":
            self._trusted |= set(re.findall(r"[\w.]+", str(value)))
        elif name == "config" and isinstance(value, str | Path):
            path = find_config(str(value)).resolve()
            config = read_config(str(value))
            if PRESETS in path.parents:
                self._presets.append(config)
            else:
                self.code_folders.append(str(path.parent))
            yield name, config
        elif name == "config" or value is live.ABSENT:
            yield name, value
        else:
            plain, objects = live.separate(name, value)
            if name.endswith("+") and live.CALLBACKS in objects:
                objects[live.CALLBACKS] = [*self.live.get(live.CALLBACKS, []), *objects[live.CALLBACKS]]
            self.live |= objects
            self.flagged |= set() if name.endswith("+") else {live.canonical(name)}
            if plain is not live.ABSENT:
                yield name, plain

    def _search(self, folders: Sequence[Path], own: list[Setting]) -> None:
        """Let the user's modules be imported, but never in place of a library.

        A library also tries to import packages that may not be installed. So a folder that may have come
        with someone's checkpoint is searched only if the user has named a module in it.
        """
        others = [*map(str, folders)]
        if self.checkpoint_path:
            self.checkpoint = stored_file.load(self.checkpoint_path)
            named = {name.partition(".")[0] for name in self._trusted}
            named |= set(re.findall(r"(\w+)[.:]", str([value for _, value in own])))
            stored = [each for each in header(self.checkpoint).get("code_folders", []) if self._trusted]
            others = [folder for folder in (*others, *stored) if _holds_module(folder, named)]
            self.code_folders = [*dict.fromkeys([*stored, *self.code_folders])]
            others += [folder for folder in self.code_folders if folder not in stored]
        else:
            others += self.code_folders
        sys.path += [folder for folder in dict.fromkeys(others) if folder not in sys.path]

    def _admit_checkpoint(self, path: Path) -> Sections:
        stored = stored_config(self.checkpoint, path)
        if self.command != "fit":
            unneeded = header(self.checkpoint).get("training_only", [])
            stored = for_acting(stored, [name for name in unneeded if not is_harmless(name)])
        self._origin = path
        in_main = [name for name in names_in(stored) if name.startswith("__main__.")]
        self._known |= {self._named[x] for name in in_main if (x := name.partition(".")[2]) in self._named}
        self.stored = self._admit([("config", with_moved_classes(stored, self._named))])
        return self.stored

    def _admit(self, settings: list[Setting]) -> Sections:
        return Gate(self._origin, self._trusted, self._known).admit(settings)

    def _parse(self, settings: list[Setting]) -> None:
        imported: list[str] = []
        with watching_imports(imported.append):
            self._cli = RollforgeCLI(settings)
        seed = self._cli.config.seed_everything
        require(
            type(seed) is int and 0 <= seed < 2**32, f"seed_everything must be 0 to 2^32 - 1, but is {seed}"
        )
        if self._cli.config.run.resume == "auto":
            self._find_run_in_folder()
        self._keep_stored_settings(settings, imported)
        if self._cli.config.run.resume == "auto" and self.stored:
            self._keep_decisions()
        self.resolved = self._cli.resolved()
        """The complete config, as plain data. `run.live_objects` names what it lacks."""
        require_values(self.resolved)
        self._known |= {*imported, *names_in(self.resolved)}

    def _find_run_in_folder(self) -> None:
        """Continue the run in `run.dir`. The command is complete, so the stored config is not parsed."""
        folder = self._cli.config.run.dir
        require(folder, "--run.resume auto needs --run.dir, to know which run to continue")
        last = Path(folder).expanduser() / "checkpoints" / "last.ckpt"
        if last.exists():
            self.checkpoint_path = last
            self.checkpoint = stored_file.load(last)
            self.stored = with_moved_classes(stored_config(self.checkpoint, last), self._named)
            self.stored["run"] = {**self.stored["run"], "dir": folder}

    def _keep_stored_settings(self, settings: list[Setting], imported: list[str]) -> None:
        """Parse again with a stored config in place of the presets and defaults, if the run asks for that."""
        run = self._cli.config.run
        if run.resume == "auto" and self.stored.get("run", {}).get("keep_settings"):
            self._origin = self.checkpoint_path
            stored = self.stored
        elif run.like:
            self._origin = Path(run.like).expanduser() / "config.yaml"
            stored = read_config(str(self._origin))
        else:
            return
        now = self._cli.resolved()
        self._known |= {*imported, *names_in(now)}
        given = [(name, value) for name, value in settings if not any(value is x for x in self._presets)]
        kept = self._admit([("config", with_stored_settings(now, stored, given))])
        kept["seed_everything"] = now["seed_everything"]
        kept["trainer"] = now["trainer"] | {"callbacks": kept["trainer"]["callbacks"]}
        kept["run"] |= {"dir": run.dir, "resume": run.resume}
        self._cli = RollforgeCLI([("config", kept)], algorithm_defaults=False)

    def _keep_decisions(self) -> None:
        """A run decides its thread count and whether it compiles only once, since they change its results."""
        run = self._cli.config.run
        settings = self._cli.config.model.get("init_args", {})
        run.threads = run.threads or self.stored["run"]["threads"]
        if settings.get("compile") == "auto":
            settings["compile"] = self.stored["model"].get("init_args", {}).get("compile", "auto")

    def _require_live_objects(self, offered: live.LiveObjects) -> None:
        """A config that once had live objects needs them again, or other values in their place."""
        needed = {*self.resolved["run"]["live_objects"], *self.stored.get("run", {}).get("live_objects", [])}
        self.live = {key: offered[key] for key in needed if key in offered} | self.live
        missing = sorted(needed - self.live.keys() - self.flagged)
        require(
            not missing,
            f"this run was given Python objects as {', '.join(missing)}, which no file can hold: "
            "pass them again in the overrides of rollforge.fit or rollforge.load_policy",
        )
        self.resolved["run"]["live_objects"] = sorted(self.live)
        for key in (*(needed - {live.CALLBACKS}), "run.live_objects") if self.stored else ():
            take_setting(self.stored, self.resolved, key)  # so that it does not count as a change

    @property
    def has_policy(self) -> bool:
        """Whether a checkpoint was given, of a run that had come to its final stage."""
        return bool(self.checkpoint_path) and header(self.checkpoint).get("stage") == "policy"

    def build(self) -> Parts:
        """Make the objects. Call this while the config is `active`."""
        settings = {key: value for key, value in self.live.items() if key != live.ENV}
        self._cli.build(settings)
        data = self._cli.datamodule
        if self.stored and data.env_id == setting_at(self.stored, "data.env_id"):
            settled = header(self.checkpoint).get("task", {}).get("settled_kwargs", {})
            data.env_kwargs = settled | data.env_kwargs
        trainer = dict(self._cli.config_init.trainer.items(branches=True, nested=False))
        callbacks = [*as_list(trainer["callbacks"]), *self.live.get(live.CALLBACKS, [])]
        for key in (key for key in self.live if key.startswith("trainer.")):
            require(key.removeprefix("trainer.") in trainer, f"unknown setting {key}")
            trainer[key.removeprefix("trainer.")] = self.live[key]
        for each in callbacks:
            require(isinstance(each, Callback), f"{live.CALLBACKS} takes Lightning's Callbacks, not {each!r}")
        del trainer["callbacks"]
        return Parts(self._cli.model, data, callbacks, trainer, self._cli.instantiate_trainer)

    def settle_threads(self, ranks_on_this_machine: int = 1) -> None:
        """Settle the thread count, which changes results in their last bits."""
        self.resolved["run"]["threads"] = self.run.threads or ranks.cores_per_rank(ranks_on_this_machine)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Use this run's seed and thread count, and then give the caller's back."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self.resolved["run"]["threads"] or threads)
        try:
            with seeded(self.resolved["seed_everything"]):
                yield
        finally:
            torch.set_num_threads(threads)


def _classes_in(name: str, value: Any) -> Iterable[str]:
    """Return the classes that a setting names, and never a text that only looks like one, such as a.xml."""
    if live.canonical(name) in live.TAKE_CLASSES and re.fullmatch(r"[\w.,'\[\] ]+", str(value)):
        return re.findall(r"\w+\.[\w.]+", str(value))
    return names_in({name: value})


def _holds_module(folder: str, names: Iterable[str]) -> bool:
    """Whether one of the modules is in a folder, and is not installed."""
    held = (name for name in names if Path(folder, name).is_dir() or Path(folder, f"{name}.py").is_file())
    return any(name not in sys.modules and not importlib.util.find_spec(name) for name in held)
