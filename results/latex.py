"""A report's tables, for a paper."""

import html
import re
from collections.abc import Sequence

from rollforge.results.tables import Table

FIRST_LINE = "% Written by rollforge report. It needs \\usepackage{booktabs}.\n"
_INTERVALS = "% For its caption: scores are final ones, with 95% bootstrap intervals over runs.\n"
_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_GREEK = {ord(html.unescape(f"&{name};")): f"$\\{name}$" for name in _LETTERS.split()}
"""pdfLaTeX stops at a Greek letter in text."""


def _escaped(match: re.Match[str]) -> str:
    character = match[0]
    if character in _COMMANDS:
        return f"\\{_COMMANDS[character]}{{}}"
    return f"\\{character}" if character in "{}$&#_%" else f"{{{character}}}"


def as_text(text: str) -> str:
    """Keep LaTeX from reading a user's text as commands, as a row's options or as ligatures."""
    escaped = re.sub(r"[\\~^<>|{}$&#_%\[\]*`]|-(?=-)|'(?=')", _escaped, " ".join(text.split()))
    return escaped.translate(_GREEK)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _tabular(table: Table) -> list[str]:
    names = table.text_columns
    lines = [f"\\begin{{tabular}}{{{'l' * names}{'r' * (len(table.header) - names)}}}", r"\toprule"]
    lines += [_line([as_text(name) for name in table.header]), r"\midrule"]
    for row in table.rows:
        numbers = [re.sub(r"(?<!e)-", "$-$", as_text(cell)) for cell in row[names:]]
        lines.append(_line([*map(as_text, row[:names]), *numbers]))
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def latex(tables: Sequence[Table]) -> str:
    """Return a `tabular` for each table, to be put in a float of the paper's own."""
    tabulars = ["\n".join(_tabular(table)) + "\n" for table in tables if table.rows]
    return FIRST_LINE + _INTERVALS + "\n\\medskip\n\n".join(tabulars)
