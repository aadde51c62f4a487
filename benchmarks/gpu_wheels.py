"""Download the wheels that `make gpu-check` needs on a machine that has PyTorch and no network."""

import argparse
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

WANTED = ("rollforge[warp]", "trimesh", "hypothesis", "pytest", "pytest-xdist", "setuptools")
GLIBC = ("manylinux2014", "manylinux_2_27", "manylinux_2_28")


def needed(without: set[str]) -> list[str]:
    """Return `WANTED` and all that it depends on, at the versions that are installed here."""
    waiting, seen, pins = [Requirement(name) for name in WANTED], set[str](), dict[str, str]()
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
    parser.add_argument("--without", nargs="*", default=[], help="packages that it has, beside torch")
    options = parser.parse_args()
    pins = needed({"torch", *map(canonicalize_name, options.without)})
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", options.folder]
    command += ["--python-version", options.python, *(f"--platform={tag}_x86_64" for tag in GLIBC)]
    sys.exit(subprocess.run([*command, *pins], check=False).returncode)


if __name__ == "__main__":
    main()
