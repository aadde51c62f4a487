"""Download the wheels that `make gpu-check` needs on a machine with the common packages and no network."""

import argparse
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

WANTED = ("rollforge", "trimesh", "hypothesis", "pytest", "pytest-xdist", "setuptools")
COMMON = (
    "charset-normalizer", "cloudpickle", "filelock", "hypothesis", "imageio", "lightning", "matplotlib",
    "numpy", "packaging", "psutil", "pytest", "pytest-xdist", "pyyaml", "setuptools", "tensorboard", "tqdm",
    "typing-extensions",
)  # fmt: skip
LEFT_OUT = ("torch", "mujoco-studio")
"""PyTorch must be the machine's own build, and the check opens no viewer."""
GLIBC = ("manylinux2014", "manylinux_2_27", "manylinux_2_28")


def needed(wanted: list[str], without: set[str]) -> list[str]:
    """Return the wanted packages and all that they depend on, at the versions that are installed here."""
    waiting, seen, pins = [Requirement(name) for name in wanted], set[str](), dict[str, str]()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name in without or str(requirement) in seen:
            continue
        seen.add(str(requirement))
        pins[name] = metadata.version(name)
        for each in map(Requirement, metadata.requires(name) or []):
            if not each.marker or any(each.marker.evaluate({"extra": x}) for x in ("", *requirement.extras)):
                waiting.append(each)
    return sorted(f"{name}=={version}" for name, version in pins.items() if name != "rollforge")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version (default: 3.12)")
    parser.add_argument(
        "--without",
        nargs="*",
        default=COMMON,
        help="packages that it has, beside torch (default: %(default)s)",
    )
    parser.add_argument("--warp", action="store_true", help="add MuJoCo Warp, which takes 150 MB")
    options = parser.parse_args()
    wanted = [*WANTED, "rollforge[warp]"] if options.warp else list(WANTED)
    pins = needed(wanted, {*LEFT_OUT, *map(canonicalize_name, options.without)})
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", options.folder]
    command += ["--python-version", options.python, *(f"--platform={tag}_x86_64" for tag in GLIBC)]
    sys.exit(subprocess.run([*command, *pins], check=False).returncode)


if __name__ == "__main__":
    main()
