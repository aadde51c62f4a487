"""The project's shape: its imports, its wheel, and its docs."""

import ast
import graphlib
import inspect
import re
import shlex
import shutil
import subprocess
import sys

import docstring_parser
import pytest
import yaml
from running import ROOT

import rollforge
from rollforge.cli.main import run
from rollforge.cli.settings import config_from
from rollforge.common.io.config_files import presets
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.modules.callbacks.reward.queries import Queries
from rollforge.modules.callbacks.world_model.imagination import Imagination
from rollforge.modules.h_term import HTerm
from rollforge.modules.pointnet.settings import PointCloud
from rollforge.results.runs import _flatten
from rollforge.training.config.settings import RunSettings

MAY_IMPORT = {
    "envs": {"common"},
    "common": set(),
    "results": {"common", "envs"},
    "datamodules": {"common", "envs"},
    "modules": {"common", "envs", "datamodules", "results"},
    "training": {"common", "envs", "datamodules", "modules", "results"},
    "cli": {"common", "envs", "datamodules", "modules", "results", "training"},
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imports_of(node):
    if isinstance(node, ast.ImportFrom):
        yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))
    elif isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    else:  # also inside functions, and under TYPE_CHECKING
        for child in ast.iter_child_nodes(node):
            yield from imports_of(child)


def test_imports_go_one_way_and_have_no_cycle():
    files = {
        ".".join(["rollforge", *path.relative_to(ROOT).with_suffix("").parts]): path
        for folder in MAY_IMPORT
        for path in (ROOT / folder).rglob("*.py")
    }
    graph = {name: set(imports_of(ast.parse(path.read_text()))) for name, path in files.items()}
    assert "rollforge.modules.sac" in graph["rollforge.modules.mbsac"]
    for name, imported in graph.items():
        layer = name.split(".")[1]
        assert {each.split(".")[1] for each in imported & files.keys()} <= MAY_IMPORT[layer] | {layer}, name
    graphlib.TopologicalSorter(graph).prepare()


def test_the_trunk_imports_no_method():
    for path in (ROOT / "modules/core").glob("*.py"):
        imported = " ".join(imports_of(ast.parse(path.read_text())))
        assert not re.search(r"modules\.(pointnet|callbacks|ppo|sac|ddpg|r2d2|ngu)\b", imported), path.name


def test_no_method_called_check_assigns_an_attribute():
    for path in (each for folder in ("modules", "datamodules") for each in (ROOT / folder).rglob("*.py")):
        for method in ast.walk(ast.parse(path.read_text())):
            if isinstance(method, ast.FunctionDef) and method.name.startswith("check"):
                attributes = [each for each in ast.walk(method) if isinstance(each, ast.Attribute)]
                assert not any(isinstance(each.ctx, ast.Store) for each in attributes), path.name


def test_what_an_env_worker_imports_has_no_torch():
    code = "import sys, rollforge.envs.factories.selection, rollforge.envs.mujoco.cpu; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "gymnasium" in modules.split() and "torch" not in modules.split()


def test_the_wheel_claims_one_name_and_trains_outside_the_checkout(tmp_path):
    shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "tests")
    )
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "./source"], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", *tmp_path.glob("*.whl")], check=True)
    site = tmp_path / "site"
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "rollforge"}
    for folder in (*MAY_IMPORT, "configs"):
        wanted, installed = (
            {
                path.relative_to(base)
                for path in (base / folder).rglob("*")
                if path.suffix in (".py", ".yaml", ".xml", ".cpp")
            }
            for base in (ROOT, site / "rollforge")
        )
        assert installed == wanted
    (site / "rollforge/configs/ppo/hopper.yaml").rename(site / "rollforge/configs/ppo/installed.yaml")
    command = [site / "bin/rollforge", "fit", "--config", "ppo/installed", "--run.total_steps", "2048"]
    result = subprocess.run(command, env={"PYTHONPATH": site}, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Finished at env step 2,048" in result.stdout


def test_every_preset_is_listed_with_a_line(command):
    lines = command("configs").splitlines()
    assert [line.split()[0] for line in lines] == list(presets())
    assert all(line.endswith((".", "`")) for line in lines)


def test_every_setting_has_its_help():
    classes = [getattr(rollforge, name) for name in rollforge._CLASSES if name != "SuccessIfRewarded"]
    for owner in (*classes, RunSettings, HTerm, PointCloud, Imagination, DemonstrationSource, Queries):
        documented = {
            parameter.arg_name
            for text in (owner.__doc__, owner.__init__.__doc__)
            for parameter in docstring_parser.parse(text or "").params
        }
        assert documented == set(inspect.signature(owner).parameters) - {"kwargs"}, owner


def test_the_table_of_reference_settings_holds_for_the_presets():
    checked = 0
    for line in (ROOT / "docs/reference-settings.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[0] == "Theirs":
            configs = [config_from(["--config", cell.strip("`")]).resolved for cell in cells[2:]]
        elif len(cells) > 2 and cells[2].startswith("`"):
            for config, value in zip(configs, cells[2:], strict=True):
                expected, settings = yaml.safe_load(value.strip("`")), dict(_flatten(config))
                for key in re.findall(r"`(.+?)`", cells[1]):
                    assert settings[key] == pytest.approx(expected), line
                    checked += 1
    assert checked > 200


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_and_configs_in_the_docs_exist(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\(([^)#:]+)[)#]", text)]
    named = [ROOT / name for name in re.findall(r"\b(?:configs|examples|benchmarks)/[\w/]+\.\w+", text)]
    assert [path for path in links + named if not path.exists()] == []
    assert set(re.findall(r"--config (\w+/\w+)(?![\w./])", text)) <= set(presets())


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_to_sections_lead_to_a_heading(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.+)", (page.parent / (name or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], name


def test_the_readmes_commands_and_the_python_pages_code_run_as_written(tmp_path):
    commands = re.findall(r"^python train\.py ([^#\n]+)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert [run(shlex.split(line)) for line in commands] == [0] * 4
    names = {}
    for page in ("README.md", "docs/python.md"):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            exec(code, names)
    assert names["total"] > 150
