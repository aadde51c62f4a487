"""The user's modules as they were loaded, since a process goes on with its old code once a file is edited."""

import ast
import sys
from types import FunctionType

_FIRST_READ: dict[str, tuple[list[object], ast.Module]] = {}


def _in_memory(module: str) -> list[object]:
    """Return the objects that an import, a reload or a patch by IPython's `autoreload` replaces."""
    loaded = sys.modules[module]
    values = [value for name, value in vars(loaded).items() if not name.startswith("__")]
    members = [each for owner in values if isinstance(owner, type) for each in vars(owner).values()]
    code = [each.__code__ for each in (*values, *members) if isinstance(each, FunctionType)]
    return [loaded, loaded.__spec__, *values, *code]


def as_loaded(module: str, on_disk: ast.Module) -> ast.Module:
    """Return a module's source as this process first read it, unless it has been loaded again since."""
    now = _in_memory(module)
    earlier, _ = _FIRST_READ.get(module, ([], on_disk))
    if [*map(id, earlier)] != [*map(id, now)]:
        _FIRST_READ[module] = now, on_disk
    return _FIRST_READ[module][1]
