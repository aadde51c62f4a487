import pytest
from running import ROOT, TINY, assert_identical, fit, last, learned, load, words

from rollforge.cli.main import run
from rollforge.training.experiments.jobs.local import make_slots
from rollforge.training.experiments.sweep import split_values


def test_a_sweep_survives_failures_and_continues_where_it_stopped(
    tmp_path, monkeypatch, capsys, command, refusal
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support"))
    flags = (
        f"{TINY['ppo']} --run.total_steps 256 --run.checkpoint_every 64 --trainer.callbacks+ probes.Signal"
    )
    sweep = f"sweep {flags} --seeds 4 --run.dir s --grid model.learning_rate=1e-3"
    monkeypatch.setenv("TEST_SIGNAL", "SIGKILL:192:0")
    assert run(words(f"{sweep},-1")) == 1
    assert "learning_rate must be above 0" in capsys.readouterr().out
    job = tmp_path / "s/model.learning_rate=1e-3/seed4"
    assert load(last(job))["rollforge"]["env_steps"] == 128

    monkeypatch.delenv("TEST_SIGNAL")
    assert run(words(f"{sweep},1e30")) == 1
    output = capsys.readouterr()
    assert "training diverged" in output.out
    assert "1 of 2 jobs failed" in output.err
    assert "Resuming at env step 128" in job.with_name("seed4.log").read_text()
    fit(tmp_path / "alone", flags, "--seed_everything 4 --model.learning_rate 1e-3")
    assert_identical(learned(job), learned(tmp_path / "alone"))

    assert "1 already done" in command(sweep)
    assert "another model.gamma" in refusal(sweep, "--model.gamma 0.5")
    report = command("report s")
    assert "=-1/seed4: missing" in report
    assert "=1e30/seed4: unfinished" in report


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid model.gama=0.9,0.8", "did you mean model.gamma"),
        ("--grid model.gamma", "KEY=VALUE"),
        ("--grid model.gamma=0.9 model.gamma=0.8", "twice"),
        ("--seed_everything 1", "sets --seed_everything itself"),
        ("--jobs 0", "above 0"),
        ("--seeds one", "must be a whole number"),
    ],
)
def test_a_refusal(refusal, flags, message):
    assert message in refusal("sweep --config ppo/cartpole", flags)


def test_commas_inside_brackets_do_not_split():
    assert split_values('[64,64], [8],{"a":1,"b":2},null') == ["[64,64]", "[8]", '{"a":1,"b":2}', "null"]


def test_jobs_get_gpus_and_cores_of_their_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(4)), raising=False)
    assert [(slot.cores, slot.gpus) for slot in make_slots(None, 4, 2)] == [
        ((0, 1), ("4", "5")),
        ((2, 3), ("6", "7")),
    ]
    assert [(slot.cores, slot.gpus) for slot in make_slots(None, 0, 1)] == [((n,), ()) for n in range(4)]
