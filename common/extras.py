"""Libraries that only some commands need."""

import importlib.util

from rollforge.common.errors import require


def require_extra(extra: str, module: str, purpose: str) -> None:
    require(
        importlib.util.find_spec(module),
        f"{purpose} needs {module}, an extra: in the checkout, run pip install '.[{extra}]'",
    )
