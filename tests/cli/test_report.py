import json

import pytest
import yaml
from matplotlib.image import imread

from rollforge.results.curves import common_curve
from rollforge.results.groups import group_runs
from rollforge.results.runs import find_results


def write_run(folder, seed, curve, finished=True, env_id="Hopper-v5", **model):
    folder.mkdir(parents=True)
    config = {
        "seed_everything": seed,
        "model": {"class_path": "rollforge.PPO", "init_args": {"gamma": 0.99, "h_term": None} | model},
        "data": {"class_path": "rollforge.RolloutDataModule", "init_args": {"env_id": env_id}},
        "run": {"dir": str(folder)},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "metrics.csv").write_text(
        "env_steps,eval_return\n" + "".join(f"{k},{v}\n" for k, v in curve.items())
    )
    if finished:
        results = {"format": 1, "env_steps": max(curve), "eval_return": curve[max(curve)]}
        (folder / "summary.json").write_text(json.dumps(results))


def test_runs_are_grouped_by_what_differs(tmp_path, command):
    for seed, score in enumerate([1, 2, 3, 10]):
        write_run(tmp_path / f"all/a{seed}", seed, {0: 0, 100: score})
        write_run(
            tmp_path / f"all/b{seed}", seed, {0: 0, 100: 2 * score}, h_term={"weight": 1, "form": "log"}
        )
    write_run(tmp_path / "all/a0/demonstrator", 0, {0: 0, 100: 999})
    output = command("report all all/a1 --out page")
    assert "| Hopper-v5 | model.h_term=null | 4 | 100 | 4 (1.5 to 8) | 2.5 (" in output
    assert "| model.h_term=on | 4 | 100 | 8 (3 to 16) | 5 (" in output
    assert "0: 2; 1: 4; 2: 6; 3: 20" in output
    comparison = next(line for line in output.splitlines() if "h_term=on | model.h_term=null" in line)
    assert [cell.split()[0] for cell in comparison.split("|")[4:6]] == ["4", "4"]
    assert comparison in (tmp_path / "page/report.md").read_text()
    assert imread(tmp_path / "page/curves.png").std() > 0


def test_unfinished_unequal_damaged_and_missing_runs_are_named(tmp_path, command):
    write_run(tmp_path / "all/long", 1, {0: 0, 200: 8})
    write_run(tmp_path / "all/short", 2, {0: 0, 50: 1, 100: 4})
    write_run(tmp_path / "all/going", 3, {0: 0, 70: 100}, finished=False)
    write_run(tmp_path / "all/broken", 4, {0: 0})
    (tmp_path / "all/broken/summary.json").write_text("{")
    (tmp_path / "all/sweep.json").write_text('{"format": 1, "jobs": ["long", "waiting"]}')
    output = command("report all nowhere")
    assert "| 2 | 100 to 200 | 6 (4 to 8) |" in output
    for note in (
        "going: unfinished, at env step 70",
        "nowhere: missing",
        "waiting: missing",
        "json is damaged",
    ):
        assert note in output
    assert "unequal length" in output
    steps, values = common_curve(group_runs(find_results([tmp_path], "eval_return")[0])[0])
    assert (steps.tolist(), values.tolist()) == ([0, 50, 100], [[0, 0], [2, 1], [4, 4]])


def test_a_users_text_stays_text(tmp_path, command):
    write_run(tmp_path / "a", 1, {0: 1}, env_id="<b>a|b</b> $\\nope{$ [x](y)")
    assert r"| \<b\>a\|b\</b\> \$\\nope{\$ \[x\](y) |" in command("report a")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "required"),
        ("nowhere", "missing"),
        ("a --metric nope", "has no nope"),
        ("a --out .", "another --out"),
    ],
)
def test_a_refusal(tmp_path, refusal, flags, message):
    write_run(tmp_path / "a", 1, {0: 1})
    (tmp_path / "report.md").write_text("my notes")
    assert message in refusal("report", flags)


def test_a_config_is_read_as_fit_reads_it_and_within_the_same_limits(tmp_path, command):
    write_run(tmp_path / "all/plain", 9, {0: 1}, learning_rate=0.0003, clip=1.0)
    for name in ("edited", "bomb", "deep"):
        write_run(tmp_path / "all" / name, 10, {0: 3}, learning_rate=0.0003, clip=1.0)
    edited = (tmp_path / "all/edited/config.yaml").read_text()
    edited = "# café\n" + edited.replace("0.0003", "3e-4").replace("1.0", "1").replace(": 10", ": 010")
    (tmp_path / "all/edited/config.yaml").write_bytes(edited.encode("cp1252"))
    (tmp_path / "all/deep/config.yaml").write_text("a: " + "[" * 400 + "]" * 400)
    (tmp_path / "all/bomb/config.yaml").write_text(f"a: &a [{'1,' * 999}]\nb: [{'*a,' * 999}]")
    output = command("report all")
    assert "| 9: 1; 10: 3 |" in output
    assert "over 50 levels" in output and "over 100,000 values" in output


def test_a_setting_that_only_some_runs_have_names_them_and_many_groups_share_a_panel(tmp_path, command):
    write_run(tmp_path / "all/plain", 1, {0: 1})
    for number in range(11):
        write_run(tmp_path / f"all/{number}", 1, {0: 0, 9: number}, **{f"extra{number}": 2})
    output = command("report all")
    assert "| rollforge.PPO | 1 |" in output and "| model.extra7=2 | 1 |" in output
