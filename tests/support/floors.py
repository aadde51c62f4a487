"""Print pip constraints that hold each dependency at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path


def floors(project):
    extras = project["optional-dependencies"]
    groups = [project["dependencies"], *(extras[name] for name in extras.keys() - {"bench", "dev"})]
    found = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", each) for group in groups for each in group)
    return sorted({f"{each[1]}=={each[2]}" for each in found if each})


if __name__ == "__main__":
    pyproject = Path(__file__).resolve().parents[2] / "pyproject.toml"
    print(*floors(tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]), sep="\n")
