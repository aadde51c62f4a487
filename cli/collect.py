"""The `collect` command: record a checkpoint's episodes as a folder of demonstrations."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.cli.flags import FlagParser, count
from rollforge.common.errors import require, require_fraction
from rollforge.common.seeds import seed_for
from rollforge.datamodules.demonstrations.files import write_folder
from rollforge.datamodules.demonstrations.recording import record
from rollforge.training.restore import restore_policy
from rollforge.training.run_folder import require_unused


def collect(arguments: Sequence[str]) -> None:
    parser = FlagParser(
        "collect", usage="%(prog)s --ckpt_path FILE --out DIR [--episodes N] [--noise P] [flags of test]"
    )
    parser.add_argument("--out", type=Path, help="the folder to write, which must be new or empty")
    parser.add_argument("--episodes", type=count, default=10, help="how many to record (default: 10)")
    parser.add_argument(
        "--noise", type=float, default=0.0, help="the probability of a random action (default: 0)"
    )
    own, rest = parser.parse_known_args(arguments)
    require(own.out, "collect needs --out, the folder to write")
    require_fraction(noise=own.noise)
    folder = own.out.expanduser()
    require_unused(folder)

    cli = restore_policy("collect", rest)
    data, seed = cli.datamodule, seed_for("collect", cli.datamodule.env_steps)
    cli.model.generator.manual_seed(seed)
    name = f"step-{data.env_steps}" + f"-noise-{own.noise:g}" * (own.noise > 0)  # folders can be merged
    episodes = record(data, cli.model, own.episodes, seed, name, own.noise)
    write_folder(folder, episodes, ranked=False)
    returns = [each.true_return for each in episodes if each.true_return is not None]
    spread = f", with returns from {min(returns):,.1f} to {max(returns):,.1f}" if returns else ""
    print(f"Wrote {len(episodes)} episodes to {folder}{spread}.")
