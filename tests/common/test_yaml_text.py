import math

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rollforge.common.errors import RollforgeError
from rollforge.common.io.yaml_text import MAX_DEPTH, MAX_VALUES, dump, parse, require_within_limits

NUMBERS = {"1_000_000": 10**6, "1e6": 10**6, "3e-4": 0.0003, "-.5": -0.5, "10.0": 10.0, "0": 0, "-010": -10}
OTHERS = {"yes": True, "off": False, "~": None, "0x10": 16, "-.inf": -math.inf, "!!float 3": 3.0}
TEXTS = ["010", "08", "2026_01_05", "2026-01-05", "10:00:00:00", "1:30.5", "1.2.3", "=", "1_2e3"]


@pytest.mark.parametrize(
    ("typed", "value"), [*NUMBERS.items(), *OTHERS.items(), *zip(TEXTS, TEXTS, strict=True)]
)
def test_a_value_means_what_was_typed(typed, value):
    assert repr(parse(f"a: {typed}", "here")["a"]) == repr(value)


SCALARS = st.one_of(
    st.sampled_from([*NUMBERS, *OTHERS, *TEXTS, None, True]),
    st.text("019_.:eE-+x é\n\xa0"),
    st.integers(),
    st.floats(allow_nan=False),
)


@given(
    st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text("01a"), inner)),
    st.booleans(),
)
def test_what_we_write_reads_back_here_and_in_pyyaml(data, flow):
    text = dump({"a": data}, flow)
    assert repr(parse(text, "here")) == repr(yaml.safe_load(text)) == repr({"a": data})


def test_anchors_merges_and_document_markers_work():
    text = "---\na: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\n---\n# the end\n"
    assert parse(text, "here") == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}


def test_no_break_spaces_indent_but_stay_within_a_text():
    assert parse("a:\n\xa0\xa0-\xa0b:\xa0x\xa0y", "here") == {"a": [{"b": "x\xa0y"}]}


def chain(link, length):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(length)
    )


REFUSED = {
    "lists": (chain("[*, *]", 40), "over 100,000 values"),
    "merges": (chain("{<<: [*, *]}", 20), "over 100,000 values"),
    "long text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 60}]", "over 5 MB of text"),
    "deep": ("[" * 400 + "]" * 400, "over 50 levels"),
    "deep enough to crash libyaml": ("[" * 1_000_000, "(over 50 levels|nesting depth)"),
    "deep by aliases": (chain("[*]", 60), "over 50 levels"),
    "loop": ("a: &a [*a]", "over 50 levels"),
    "two documents": ("a: 1\n---\na: 2", "several YAML documents"),
    "tab": ("a:\n\tb: 1", "line 2: YAML is indented with spaces"),
    "object": ("a: !!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
    "wrong tag": ("a: !!int x", "cannot be read"),
    "binary": ("a: \0", "control characters"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refusal(text, message):
    with pytest.raises(RollforgeError, match=f"^here.*{message}"):
        parse(text, "here")


def test_texts_and_data_have_the_same_limits():
    deepest = parse("[" * MAX_DEPTH + "]" * MAX_DEPTH, "here")
    for data in (deepest, [0] * MAX_VALUES):
        require_within_limits(data, "here")
        with pytest.raises(RollforgeError, match="over"):
            require_within_limits([data], "here")
    with pytest.raises(RollforgeError, match="over 50"):
        parse(dump([deepest]), "here")
