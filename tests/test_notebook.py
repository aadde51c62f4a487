"""The example notebook, in a real kernel."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest
from running import ROOT, last, load


def interrupt_once_training(kernel, folder):
    while not (folder / "metrics.csv").exists() or len((folder / "metrics.csv").read_text().splitlines()) < 3:
        time.sleep(0.05)
    os.kill(kernel.provisioner.pid, signal.SIGINT)


@pytest.mark.slow
def test_the_notebook_survives_an_interrupt_draws_a_bar_and_learns():
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/first_run.ipynb", 4)
    training = notebook.cells[1]
    notebook.cells.insert(1, interrupted := nbformat.v4.new_code_cell(training.source))
    folder = Path("runs/first/seed1").absolute()

    def on_start(notebook):
        threading.Thread(target=interrupt_once_training, args=(client.km, folder), daemon=True).start()

    client = nbclient.NotebookClient(notebook, timeout=500, allow_errors=True, on_notebook_start=on_start)
    client.execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.ename for output in outputs if output.output_type == "error"] == ["KeyboardInterrupt"]
    assert "and saved" in "".join(output.get("text", "") for output in interrupted.outputs)
    printed = "".join(output.text for output in training.outputs)
    assert "Resuming at env step" in printed and "\r100%|" in printed
    assert all(output.get("name") != "stderr" for output in outputs)
    assert load(last(folder))["rollforge"]["env_steps"] >= 20_000
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert float(outputs[-1].data["text/plain"].split("mean")[1].split()[0]) > 100
