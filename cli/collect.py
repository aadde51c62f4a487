"""The `collect` command: record a checkpoint's episodes as a folder of demonstrations."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.cli.flags import count, user_path
from rollforge.cli.settings import SettingsParser, config_for
from rollforge.common.digits import significant
from rollforge.common.errors import require_fraction
from rollforge.common.seeds import seed_for
from rollforge.datamodules.demonstrations.files import write_folder
from rollforge.datamodules.demonstrations.recording import record
from rollforge.training.config.config import Config
from rollforge.training.policy import restore_policy
from rollforge.training.run_folder import require_unused


def collect_episodes(config: Config, folder: Path, count: int, noise: float) -> None:
    """Record `count` episodes, in which each action is a random one with the probability `noise`."""
    require_fraction(noise=noise)
    require_unused(folder)
    model = restore_policy(config)
    name = f"step-{model.data.env_steps}"
    if noise > 0:
        name += f"-noise-{noise:g}"  # so that folders can be merged
    with config.active():
        seed = seed_for("collect", model.data.env_steps)
        model.generator.manual_seed(seed)
        episodes = record(model.data, model, count, seed, name, noise)
    write_folder(folder, episodes, ranked=False, codec=model.data.factory.codec)
    returns = [each.true_return for each in episodes if each.true_return is not None]
    returns_note = (
        f", with returns from {significant(min(returns))} to {significant(max(returns))}" if returns else ""
    )
    print(f"Wrote {len(episodes)} episodes to {folder}{returns_note}.")


def collect(arguments: Sequence[str]) -> None:
    parser = SettingsParser("collect", "--ckpt_path FILE --out DIR [flags]", ["--ckpt_path", "--run.trust"])
    parser.add_argument("--out", type=user_path, required=True, help="the folder to write, new or empty")
    parser.add_argument("--episodes", type=count, default=10, help="how many to record")
    parser.add_argument("--noise", type=float, default=0.0, help="the probability of a random action")
    options, settings = parser.parse(arguments)
    collect_episodes(config_for("collect", settings), options.out, options.episodes, options.noise)
