import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from running import QUICK, TINY, config

from rollforge import RollforgeError
from rollforge.datamodules.demonstrations import cells
from rollforge.datamodules.demonstrations.columns import Columns
from rollforge.datamodules.demonstrations.files import read_files
from rollforge.datamodules.transitions import Recording
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import describe_spaces
from rollforge.training.run import Run

SPACES = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 10, (1,))
NAMED = {"observations": ["stock", "price"], "actions": "order", "reward": "profit"}
NAMED |= {"episode": "shop", "time": "day", "terminated": "closed"}
HEADER = "shop,day,stock,price,order,profit,closed,note"
ROWS = [
    "Köln,2024-01-01,1200,0.5,1,-1.5,false,",
    "Köln,2024-01-02,2,0.5,2,2,false,late",
    "Köln,2024-01-03,3,0.5,3,3,true,",
    "Bonn,2024-01-01,4,0.25,4,4,false,",
    "Bonn,2024-01-02,5,0.25,5,5,false,",
]
EXPECTED = [(1200, 1, -1.5, 2), (2, 2, 2, 3), (3, 3, 3, None), (4, 4, 4, 5)]
"""The stock, the order, the profit and the next stock. Bonn's last day has no known outcome."""


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK_ROWS", 3)


def steps_in(path, **columns):
    files = read_files(str(path), Codec(*SPACES), Columns(**columns), transitions=True)
    recording = Recording(files, describe_spaces(*SPACES), lambda action: action)
    return [
        (
            x["observation"][0].item(),
            x["action"].item(),
            x["reward"].item(),
            None if x["terminated"] else x["next_observation"][0].item(),
        )
        for x in recording.take(np.flatnonzero(recording.usable))
    ]


def saved(lines, encoding="utf-8"):
    Path("log.csv").write_bytes("\r\n".join(lines).encode(encoding))
    return "log.csv"


def german(line):
    line = line.replace("-1.5", "(1.5 €)")
    line = line.replace(",", ";").replace(".", ",").replace("1200", "1.200").replace("true", "TRUE")
    return re.sub(r"2024-01-(..)", r"\1.01.2024", line)


@pytest.mark.parametrize(
    ("lines", "encoding"),
    [
        ([HEADER, *ROWS], "utf-8-sig"),
        ([german(x) for x in (HEADER, *ROWS)], "cp1252"),
        ([x.replace(",", "\t") for x in (HEADER, *ROWS)], "utf-16"),
        (["Orders, 2024", "", HEADER.title(), *ROWS[:3], ",,,,,,,", HEADER.title(), *ROWS[3:], ""], "utf-8"),
        ([HEADER, *(x.replace("1200", '"1,200"').replace(",", ", ", 2) + "," for x in ROWS)], "utf-8"),
        ([HEADER, *(ROWS[row] for row in (2, 4, 1, 3, 0))], "utf-8"),
    ],
    ids=[
        "byte-order mark",
        "German",
        "tabs",
        "titles and blank rows",
        "thousands",
        "interleaved, newest first",
    ],
)
def test_a_table_as_people_save_it_reads_as_a_clean_one_does(lines, encoding):
    assert steps_in(saved(lines, encoding), **NAMED) == EXPECTED


def test_dates_that_could_be_read_in_two_ways_need_their_format():
    path = saved([re.sub(r"2024-01-(..)", r"\1/01/2024", line) for line in (HEADER, *ROWS)])
    with pytest.raises(RollforgeError, match=r"row 2: .* set columns\.time_format to %d/%m/%Y or %m/%d/%Y"):
        steps_in(path, **NAMED)
    assert steps_in(path, **NAMED, time_format="%d/%m/%Y") == EXPECTED


def test_parquet_hdf5_and_usual_names_give_the_same_steps():
    table = pd.read_csv(saved([HEADER, *ROWS]), parse_dates=["day"])
    table.to_parquet("log.parquet")
    assert steps_in("log.parquet", **NAMED) == EXPECTED
    seen = table[["stock", "price"]].to_numpy()
    usual = {"action": table["order"], "reward": table["profit"], "terminal": table["closed"]}
    pd.DataFrame({"observation.state": list(seen), **usual}).to_parquet("lists.parquet")
    pd.DataFrame({"obs_10": seen[:, 1], "obs_2": seen[:, 0], **usual}).to_csv("usual.csv")
    with h5py.File("d4rl.hdf5", "w") as file:
        file.update({f"{name}s": values.to_numpy() for name, values in usual.items()})
        file.update({"observations": seen, "timeouts": np.arange(5) == 4, "metadata/algorithm": "SAC"})
    assert steps_in("lists.parquet") == steps_in("usual.csv") == steps_in("d4rl.hdf5") == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("profit", "proft", "has no column profit, which columns.reward names: did you mean proft?"),
        ("note", "stock", "several columns called stock"),
        (",5,0.25", ",,0.25", "row 8: stock is empty or NaN"),
        (",5,0.25", ",NaN,0.25", "row 8: stock is 'NaN', where a finite number is needed"),
        (",5,0.25", ",#N/A,0.25", "row 8: stock is '#N/A'"),
        (",5,0.25", ",1e99,0.25", "row 8: stock is '1e\\+99'"),
        ("0.25,5,5", "0.25,11,5", "row 8: order is 11, but its bounds are 0 to 10"),
        ("0.25,5,5,false,", "0,25,5,5,false,x", "row 8: more cells than the header"),
        ("0.25,5,5,false,", "0,25,5,5,0,false,x", "row 8: more cells than the header"),
        ("Bonn,2024-01-02", "Bonn,2024-01-05", "row 8: a gap in day, of 4 usual steps since row 7"),
        ("Bonn,2024-01-02", "Bonn,2024-01-01", "row 8: day is the same as in row 7"),
        ("Bonn,2024-01-02", "Bonn,01/02/2024", "row 8: day is '01/02/2024', where a number, or a date"),
        ("Bonn,2024-01-02", ",2024-01-02", "row 8: shop is empty"),
        ("true", "maybe", "row 6: closed is 'maybe', where true or false is needed"),
    ],
)
def test_a_fault_is_named_with_the_row_that_a_spreadsheet_shows(old, new, message):
    with pytest.raises(RollforgeError, match=message):
        steps_in(saved([x.replace(old, new) for x in ("Orders", HEADER, "", *ROWS)]), **NAMED)


def test_an_episode_may_be_cut_at_a_gap_and_a_step_count_that_restarts_begins_another():
    lines = ["step,obs_a,obs_b,action,reward", *(f"{t},{x},0,0,0" for x, t in enumerate([0, 1, 5, 6, 0, 1]))]
    assert [(x[0], x[3]) for x in steps_in(saved(lines), cut_at_gaps=True)] == [(0, 1), (2, 3), (4, 5)]


@pytest.mark.parametrize("name", ["a.parquet", "a.hdf5", "a.csv"])
def test_a_damaged_file_is_refused(name):
    Path(name).write_bytes(bytes(range(256)))
    with pytest.raises(RollforgeError, match=name):
        steps_in(name)


def test_a_table_serves_as_prior_data_and_for_cloning():
    saved(["x,y,spin,torque,cost", *["1,0,0,2,-1"] * 4])
    columns = {"observations": ["x", "y", "spin"], "actions": "torque", "reward": "cost"}
    assert (
        len(Run(config(TINY["sac"], "--data.prior log.csv --data.columns", columns)).data.prior_replay) == 3
    )
    source = {"source": "files", "path": "log.csv", "columns": columns}
    run = Run(
        config(f"--model BehaviorCloning --data.env_id Pendulum-v1 {QUICK} --model.demonstrations", source)
    )
    assert run.data.dataset.rows["action"].tolist() == [[1]] * 4
