import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from matplotlib.image import imread

import rollforge
from rollforge.results.figures import common_curve, smoothed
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
        "env_steps,eval_return,wall_seconds\n" + "".join(f"{k},{v},{k * seed}\n" for k, v in curve.items())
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
    assert "| Hopper-v5 | model.h_term=null | 4 | 100 | 4.00 (1.50 to 8.00) | 2.5 (" in output
    assert "| model.h_term=on | 4 | 100 | 8.0 (3.0 to 16.0) | 5.0 (" in output
    assert "0: 2; 1: 4; 2: 6; 3: 20" in output
    comparison = next(line for line in output.splitlines() if "h_term=on | model.h_term=null" in line)
    assert [cell.split()[0] for cell in comparison.split("|")[4:6]] == ["4.00", "4.00"]
    assert comparison in (tmp_path / "page/report.md").read_text()
    assert imread(tmp_path / "page/curves.png").std() > 0


def test_equal_seeds_are_compared_in_pairs_and_the_paper_gets_its_names(tmp_path, command):
    for seed, score in enumerate([10, 30, 50, 70, 90]):
        write_run(tmp_path / f"a/{seed}", seed, {0: 0, 9: score})
        write_run(tmp_path / f"b/{seed}", seed, {0: 0, 9: score - 2})
        write_run(tmp_path / f"c/{seed}", 5 + seed, {0: 0, 9: score - 2})
    output = command("report a b c --labels A B C --format svg --ylabel Profit --titles Shop --size 3 2")
    assert "| B | A | -2.00 (-2.00 to -2.00) | 1.00 (1.00 to 1.00) | 0 of 5 |" in output
    assert re.search(r"\| C \| A \| -2.0 \(-3\d.0 to 3\d.0\) .* not paired", output)
    table = Path("runs/report/table.tex").read_text()
    assert "mean Profit" in table and "B & A & $-$2.00 (" in table
    assert {"Profit", "Shop"} <= {*ElementTree.parse("runs/report/curves.svg").getroot().itertext()}
    assert imread("runs/report/curves.png").shape[:2] == (220, 330)


def test_unfinished_unequal_damaged_and_missing_runs_are_named(tmp_path, command):
    write_run(tmp_path / "all/long", 1, {0: 0, 200: 8})
    write_run(tmp_path / "all/short", 2, {0: 0, 50: 1, 100: 4})
    write_run(tmp_path / "all/going", 3, {0: 0, 70: 100}, finished=False)
    write_run(tmp_path / "all/broken", 4, {0: 0})
    (tmp_path / "all/broken/summary.json").write_text("{")
    (tmp_path / "all/sweep.json").write_text('{"format": 1, "jobs": ["long", "waiting"]}')
    output = command("report all nowhere")
    assert (
        "| 2 of 4 | 100 to 200 | 6.00 (4.00 to 8.00) |" in output
        and "1: 8; 2: 4; 3: unfinished; 4: damaged" in output
    )
    for note in (
        "going: unfinished, at env step 70",
        "nowhere: missing",
        "waiting: missing",
        "json is damaged",
    ):
        assert note in output
    assert "unequal length" in output
    (group,) = group_runs(find_results([tmp_path], "eval_return").runs)
    seconds, values = common_curve(group, "eval_return", "wall_seconds")
    assert (seconds.tolist(), values.tolist()) == ([0, 100, 200], [[0, 0], [4, 1], [8, 4]])
    steps, values = common_curve(group, "eval_return")
    assert (steps.tolist(), values.tolist()) == ([0, 50, 100], [[0, 0], [2, 1], [4, 4]])


def test_a_users_text_stays_text(tmp_path, command):
    write_run(tmp_path / "a", 1, {0: 1}, env_id="<b>a|b</b> $\\nope{$ [x](y)")
    assert r"| \<b\>a\|b\</b\> \$\\nope{\$ \[x\](y) |" in command("report a")
    label = r"*[5%] a_b & $\input{x}$ --<i>"
    command("report a --format svg --labels", Path(label))
    cell = r"{*}{[}5\%{]} a\_b \& \$\textbackslash{}input\{x\}\$ {-}-\textless{}i\textgreater{}"
    assert f" & {cell} & 1 & " in Path("runs/report/table.tex").read_text()
    assert f"{label} (n = 1)" in ElementTree.parse("runs/report/curves.svg").getroot().itertext()
    command("report a --labels λ=Δ")
    assert r" & $\lambda$=$\Delta$ & " in Path("runs/report/table.tex").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "required"),
        ("nowhere", "missing"),
        ("a --metric nope", "has no nope"),
        ("a --out .", "another --out"),
        ("a --out paper", "has a table.tex"),
        ("a --metric eval_retrun", "did you mean eval_return"),
        ("a --labels x y", "one label for each of the 1 folders"),
        ("a --order x", "the labels are 'rollforge.PPO'"),
        ("a --smooth 2", "must be odd"),
        ("a --format gif", "gif"),
        ("a --titles x y", "one title for each env"),
        ("a --size 0 3", "1 to 100 inches"),
        ("a --normalize Hopper-v5=1", "ENV=LOW:HIGH"),
        ("a --normalize Ant-v5=0:1", "lacks Hopper-v5"),
    ],
)
def test_a_refusal(tmp_path, refusal, flags, message):
    write_run(tmp_path / "a", 1, {0: 1})
    (tmp_path / "report.md").write_text("my notes")
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/table.tex").write_text("my table")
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


def test_seeds_without_a_score_are_counted_wherever_their_group_is_shown(tmp_path, command):
    write_run(tmp_path / "s/a/seed1", 1, {0: 0, 9: -0.004})
    write_run(tmp_path / "s/a/seed2", 2, {0: 0, 5: 1}, finished=False)
    (tmp_path / "s/a/seed2.log").write_text("Run folder: x\nerror: training diverged by env step 6\n")
    write_run(tmp_path / "s/a/seed3", 3, {0: 0, 9: float("nan")})
    write_run(tmp_path / "s/b/seed1", 1, {0: 0}, finished=False, gamma=0.5)
    (tmp_path / "s/sweep.json").write_text('{"format": 1, "jobs": ["a/seed4"]}')
    output = command("report s --out r --format svg")
    assert "| 1 of 4 | 9 | -0.004 | -0.004 | 1: -0.004; 2: diverged; 3: NaN; 4: missing |" in output
    assert "| model.gamma=0.5 | 0 of 1 | - | - | - | 1: unfinished |" in output
    assert "& 1 of 4 & 9 & $-$0.004 &" in Path("r/table.tex").read_text()
    assert "(n = 1 of 4)" in Path("r/curves.svg").read_text()


def test_labelled_folders_are_methods_across_tasks(tmp_path, command):
    for method, gain in (("old", 0), ("new", 4)):
        for env_id, unit in (("A-v0", 1), ("B-v0", 100)):
            for seed in (1, 2):
                curve = {0: 0, 9: unit * (seed + gain)}
                write_run(
                    tmp_path / method / env_id / str(seed), seed, curve, env_id=env_id, clip=unit + gain
                )
    report = "report new old --labels Ours Theirs --order Theirs --out r"
    output = command(report, "--normalize A-v0=0:10 B-v0=0:1000 --format pdf")
    assert "| Theirs | 4 | 0.150 (0.100 to 0.200) |\n| Ours | 4 | 0.550 (0.500 to 0.600) |" in output
    assert "| B-v0 | Ours | Theirs | 400 (" in output
    assert "Ours & 4 & 0.550 (0.500 to 0.600)" in Path("r/table.tex").read_text()
    assert Path("r/across_tasks.pdf").read_bytes().startswith(b"%PDF")
    output = command("report new old/A-v0 --labels Ours Theirs --out r")
    assert "A-v0 from 0 to 6; B-v0 from 0 to 600" in output and "lack a score on some task: Theirs" in output


def test_smoothing_is_centred_and_keeps_both_ends():
    assert smoothed(np.array([0.0, 9, 0, 3, 3, 6]), 3).tolist() == [0, 3, 4, 2, 4, 6]


def test_the_curves_of_a_sweep_are_rows_with_what_sets_each_run_apart(tmp_path):
    write_run(tmp_path / "s/a", 1, {0: 0, 9: 5}, sizes=[8])
    write_run(tmp_path / "s/b", 2, {0: 1}, finished=False, sizes=[4])
    rows = rollforge.load_curves("s")
    assert len(rollforge.load_curves(sorted({row["run"] for row in rows}))) == len(rows)
    assert [(row["seed"], row["env_steps"], row["eval_return"]) for row in rows] == [
        (1, 0, 0),
        (1, 9, 5),
        (2, 0, 1),
    ]
    assert (rows[2]["run"], rows[2]["label"], rows[2]["model.sizes"]) == ("s/b", "model.sizes=[4]", "[4]")
    with pytest.raises(rollforge.RollforgeError, match="nowhere: missing"):
        rollforge.load_curves("nowhere")
