import pytest

from rollforge.common.errors import RollforgeError
from rollforge.common.io.metrics_file import read_metrics

ROWS = [{"env_steps": 0, "durée": -1234.5}, {"env_steps": 2000, "durée": 1.125, "loss": 3e-05}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "env_steps,durée,loss\n0,-1234.5,\n2000,1.125,3e-05\n",
        "env_steps,durée,loss\n0,-1234.5,\n2000,1.125,3e-05",
        "env_steps,durée,loss,notes\n0,-1234.5,,\n2000,1.125,3e-05,fine",
        "env_steps;durée;loss\r\n0;-1234,5;\r\n2000;1,125;3,00E-05\r\n;;\r\n",
        "sep=;\nMy run\n\nenv_steps;durée;loss;\n2.000;1,125;0,00003;\n0;-1.234,5;;\n",
        'durée, env_steps, loss\n"-1,234.50", 0\n1.125, "2,000", 3e-05\n',
        "env_steps\tdurée\tloss\r0\t-1 234,5\t\r2E+03\t1,125\t3E-05",
        "env_steps,durée,loss\n0,-1234.5,\n2000,1.125,3e-05\n40",
        "env_steps,durée,loss\n0,-1234.5,\n2000,1.125,3e-05\n4000,1.5,3e-",
        "env_steps,durée,loss\n0,-1234.5,\n2000,1.125,3e-05\n\0\0\0\0",
    ],
)
def test_is_read_as_it_is_saved_again_or_left_by_a_crash(tmp_path, text, encoding):
    (tmp_path / "metrics.csv").write_bytes(text.encode(encoding))
    assert read_metrics(tmp_path / "metrics.csv") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps,a\n1,2\n", "no header row"),
        ("env_steps,a,a\n1,2,3\n", "two columns named a"),
        ("env_steps,a\n1,2\nTotal,2\n", "line 3: 'Total' is not a number"),
        ("env_steps,a\n1,2,5\n", "line 2: a number is in a column that has no name"),
        ("env_steps,a\n,2\n", "line 2: env_steps must be a whole number"),
        ("env_steps;a\n1;2,5\n2;2.5\n", "another decimal mark"),
        ("env_steps;a\n2.000;7\n", "decimals or thousands"),
    ],
)
def test_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "metrics.csv").write_text(text)
    with pytest.raises(RollforgeError, match=message):
        read_metrics(tmp_path / "metrics.csv")
