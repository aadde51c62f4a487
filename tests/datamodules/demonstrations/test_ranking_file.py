import pytest

from rollforge.common.errors import RollforgeError
from rollforge.datamodules.demonstrations.ranking_file import read_answers, read_ranking

EXPECTED = {"café": 1.5, "b": -2, "c": 1200}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "episode,score\ncafé,1.5\nb,-2\nc,1200\n",
        "FILE;Rank\r\ncafé.npz;1,5\r\n\r\n;\r\nb.npz;-2\r\nc.NPZ;1.200,0",
        'My ranking, June\n\n Episode , Score \n café , 1.5\n"b","-2"\nc,"1,200.00"\n',
        "sep=;\nnotes;Score (points);File name\nfine;1,5;café\n;-2;b\n;1 200;c\n",
        'episode,rank\ncafé,"1,5"\nb,-2\nc,"1,2E+03"',
        "episode\tscore\rcafé\t1.5\rb\t-2\rc\t1.2e3\r",
    ],
)
def test_is_read_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "ranking.csv").write_bytes(text.encode(encoding))
    assert read_ranking(tmp_path / "ranking.csv", EXPECTED) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header row"),
        ("one,1\ntwo,2", "needs a header row"),
        ("episode,score\none,1\ntwo,good", "line 3: the rank 'good' is not a number"),
        ("episode,score\none,1\ntwo,nan", "line 3: the rank 'nan' is not a number"),
        ("episode,score\none,1\ntwo", "line 3: the rank '' is not a number"),
        ("episode,score\none,1,5\ntwo,2", "line 2: more cells than the header"),
        ("episode;score\none;1,200\ntwo;2", "decimals or thousands"),
        ("episode;score\none;1,5\ntwo;2.5", "another decimal mark"),
        ("episode,score\none,1\ntwoo,2", "no episode 'twoo': did you mean two"),
        ("episode,score\none,1\none,2", "already ranked on line 2"),
        ("episode,score\none,1", "no row for two"),
        ("episode,rank\none,0\ntwo,1", "start at 0, so it is unclear which end is the best"),
        ("episode,rank\none,20\ntwo,10", "call the column score if higher is better"),
        ("episode,rank,score\none,1,9\ntwo,2,5", "rank and score could each be the ranking"),
    ],
)
def test_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "ranking.csv").write_text(text)
    with pytest.raises(RollforgeError, match=message):
        read_ranking(tmp_path / "ranking.csv", ["one", "two"])


@pytest.mark.parametrize("title", ["rank", " Ranking (1 = best)"])
def test_the_first_rank_is_the_best(tmp_path, title):
    path = tmp_path / "ranking.csv"
    path.write_text(f"name,{title}\na,4\nb,1\nc,2.5\nd,2.5")
    for scores in (read_ranking(path, "abcd"), read_answers(path, "abcd")[0]):
        assert scores["b"] > scores["c"] == scores["d"] > scores["a"]


def test_a_name_may_have_lost_its_zeros_in_a_spreadsheet(tmp_path):
    (tmp_path / "ranking.csv").write_text("episode,score\n7,1\n10,2\n010,3")
    assert read_ranking(tmp_path / "ranking.csv", ["007", "010", "10"]) == {"007": 1, "10": 2, "010": 3}


def test_a_table_that_is_being_filled_in_gives_its_good_rows_and_names_the_others(tmp_path):
    rows = [
        "clip,score",
        "Clip-1.mp4,3,nice",
        "clip-2,",
        "clip-3,7,5",
        "clip-4,?",
        "clip-9,1",
        "clip-5,1",
        "clip-5,2",
    ]
    (tmp_path / "ranking.csv").write_text("\n".join(rows))
    scores, problems = read_answers(tmp_path / "ranking.csv", [f"clip-{i}" for i in range(1, 6)])
    assert scores == {"clip-1": 3, "clip-2": None}
    assert [problem.split("line ")[1][0] for problem in problems] == ["4", "5", "6", "8"]


def test_a_table_that_is_cut_anywhere_gives_no_clip_anothers_score(tmp_path):
    whole = {f"clip-{i:02d}": i % 7 for i in range(1, 13)}
    text = "clip,score\r\n" + "".join(f"{name},{score}\r\n" for name, score in whole.items())
    for size in range(len("clip,score"), len(text)):
        (tmp_path / "ranking.csv").write_text(text[:size])
        scores, problems = read_answers(tmp_path / "ranking.csv", whole)
        scores = {name: score for name, score in scores.items() if score is not None}
        assert not problems and scores.items() <= whole.items() and len(scores) >= size // 11 - 1
