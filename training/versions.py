"""The versions of rollforge and its libraries, as a run records them."""

import platform
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import rollforge


def versions() -> dict[str, str]:
    packages = ("torch", "lightning", "torchrl", "tensordict", "gymnasium", "mujoco", "numpy")
    ours = {"rollforge": rollforge.__version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in packages}


def commit() -> str | None:
    """Return the checkout's commit, or None for an installed package."""
    root = Path(rollforge.__file__).parent
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
