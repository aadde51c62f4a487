"""Digests of the user's own code and of the files that it names, to tell later whether they have changed."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rollforge.common.loaded_code import as_loaded
from rollforge.common.main_code import MainCode

_MODEL_SUFFIXES = (".xml", ".urdf")
_BYTES_READ = 256 * 10**6
"""How much of a file, or of a folder's files together, is read. Of the rest, only the size counts."""
_FILES_IN_FOLDER = 1_000
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_ASSET = re.compile(rb"""\b(file|filename|meshdir|assetdir)\s*=\s*["']([^"']+)""")


def is_users_module(name: str) -> bool:
    """Whether a module that has been imported is neither installed nor ours."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:
        return name == "__main__"  # a notebook
    return name.partition(".")[0] != "rollforge" and not file.startswith(_LIBRARIES)


def _defines(node: ast.stmt | ast.expr, value: object) -> bool:
    if isinstance(node, ast.Lambda):
        code = getattr(value, "__code__", None)
        return bool(code and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno))
    return isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == getattr(value, "__name__", None)


@functools.lru_cache(maxsize=1024)
def _bound_by(statement: ast.stmt) -> set[str]:
    """Return the names that a statement binds in its module. A script's main block counts for nothing."""
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return set()
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


class Code:
    """The user's definitions that some classes and functions reach by name, in any of the user's modules.

    Comments, docstrings, layout and the rest of a module, such as a call of `rollforge.fit`, are left out.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self._modules: dict[str, ast.Module] = {}
        self._reached: dict[str, list[ast.stmt | ast.expr]] = {}
        for root in roots:
            for each in getattr(root, "__mro__", [getattr(root, "func", root)]):  # a partial has `func`
                module = getattr(each, "__module__", None) or ""
                for node in ast.walk(self._parsed(module)):
                    if isinstance(node, ast.stmt | ast.expr) and _defines(node, each):
                        self._add(module, node)

    def _parsed(self, module: str) -> ast.Module:
        if module not in self._modules:
            try:
                source = _file_of(module).read_bytes() if is_users_module(module) else b""
                self._modules[module] = _WithoutDocstrings().visit(ast.parse(source))
            except (OSError, SyntaxError, ValueError):  # a notebook, or a compiled module
                self._modules[module] = ast.parse("")
        return self._modules[module]

    def _add(self, module: str, definition: ast.stmt | ast.expr) -> None:
        if definition not in self._reached.setdefault(module, []):
            self._reached[module].append(definition)
            for node in ast.walk(definition):
                self._follow(module, node)

    def _reach(self, module: str, name: str | None) -> None:
        """Add the statements that bind a name in a module, or else those that bind any."""
        for statement in self._parsed(module).body:
            bound = _bound_by(statement)
            if name in bound or (bound and (name is None or "*" in bound)):
                self._add(module, statement)

    def _follow(self, module: str, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            self._reach(module, node.id)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                self._reach(alias.name, None)
        elif isinstance(node, ast.ImportFrom):
            package = sys.modules[module].__package__
            if package or not node.level:
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    self._reach(origin, None if alias.name == "*" else alias.name)
                    self._reach(f"{origin}.{alias.name}", None)

    def _definitions(self) -> Iterator[tuple[Path, list[ast.stmt | ast.expr]]]:
        for module, definitions in self._reached.items():
            yield _file_of(module), sorted(definitions, key=lambda each: each.lineno)

    def digests(self) -> dict[str, str]:
        """Return a digest for each file that has some of the definitions."""
        return {
            str(file): hashlib.sha256("\n".join(map(ast.unparse, statements)).encode()).hexdigest()
            for file, statements in self._definitions()
        }

    def not_loaded(self) -> list[Path]:
        """Return the files in which some of the definitions were edited after this process loaded them."""
        files = []
        for module, definitions in self._reached.items():
            nodes = ast.walk(as_loaded(module, self._parsed(module)))
            loaded = {ast.dump(node) for node in nodes if isinstance(node, ast.stmt | ast.Lambda)}
            if not loaded.issuperset(map(ast.dump, definitions)):
                files.append(_file_of(module))
        return files

    def named_files(self) -> list[Path]:
        """Return the files that its texts name, beside their module or from the working directory."""
        return [
            path
            for file, statements in self._definitions()
            for statement in statements
            for node in ast.walk(statement)
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
            for path in (file.parent / node.value, Path(node.value))
            if os.path.isfile(path)  # noqa: PTH113 (it takes any text, where pathlib raises)
        ]


def _file_of(module: str) -> Path:
    return Path(getattr(sys.modules[module], "__file__", None) or os.devnull)


def _with_assets(model: Path) -> list[Path]:
    """Return an MJCF or URDF file, with those that it includes and its meshes."""
    files, folders, names = [model], {model.parent}, list[str]()
    for file in files:  # it grows
        if file.suffix.lower() in _MODEL_SUFFIXES:
            with file.open("rb") as reader:
                found = [(key, os.fsdecode(value)) for key, value in _ASSET.findall(reader.read(_BYTES_READ))]
            folders |= {file.parent, *(model.parent / value for key, value in found if key.endswith(b"dir"))}
            names += [value for key, value in found if not key.endswith(b"dir")]
            paths = (Path(os.path.normpath(folder / name)) for name in names for folder in sorted(folders))
            files += [path for path in dict.fromkeys(paths) if path not in files and os.path.isfile(path)]  # noqa: PTH113
    return files


def _files_at(path: Path) -> list[Path]:
    """Return the files that a path stands for: a model's with its assets, or those of a modest folder."""
    if not path.is_dir():
        return _with_assets(path) if path.is_file() else []
    files: list[Path] = []
    for visited, (folder, _, names) in enumerate(os.walk(path)):
        files += [file for name in names if name[0] != "." and (file := Path(folder, name)).is_file()]
        if len(files) + visited > _FILES_IN_FOLDER:
            return []
    return sorted(files)


def _digest(files: list[Path]) -> str:
    """Return a digest of the files' contents, which does not depend on where they lie."""
    whole = hashlib.sha256()
    for file in files:
        whole.update(str(file.stat().st_size).encode())
        with file.open("rb") as reader:
            whole.update(reader.read(_BYTES_READ // len(files)))
    return whole.hexdigest()


def _stamp(path: Path) -> list[tuple[int, int]] | None:
    try:
        return [(each.st_size, each.st_mtime_ns) for each in map(Path.stat, _files_at(path))]
    except OSError:
        return None


class Sources:
    """What some code rests on: the user's definitions, and the files that those or its settings name.

    Args:
        code: Classes and functions.
        texts: Settings, of which some may be paths.
        follows_files: False leaves out all files but the modules.
    """

    def __init__(self, code: Iterable[object], texts: Iterable[str] = (), follows_files: bool = True) -> None:
        roots = list(code)
        self._cells = MainCode(roots)
        self.code = definitions = Code([*roots, *self._cells.in_files])
        self._in_cells = self._cells.digests()
        self.digests = definitions.digests() | self._in_cells
        """By each file's name, as it was given, and by that of each part of a notebook."""
        self._stamps: dict[str, list[tuple[int, int]] | None] = {}
        if follows_files:
            named = [*definitions.named_files(), *filter(os.path.isfile, self._cells.texts)]
            self._add_files([*filter(None, texts), *map(str, named)])

    def _add_files(self, names: list[str]) -> None:
        seen = {Path(name).resolve() for name in self.digests}
        for name in dict.fromkeys(names):
            with contextlib.suppress(OSError, ValueError, RuntimeError):  # most texts are no path
                path = Path(name).expanduser()
                if path.resolve() not in seen and (files := _files_at(path)):
                    seen.add(path.resolve())
                    self.digests[name] = _digest(files)
                    if path.suffix.lower() not in _MODEL_SUFFIXES:
                        self._stamps[name] = _stamp(path)

    def inputs(self) -> dict[str, str]:
        """Return the digests, less those of data files and variables that have changed since, as logs do."""
        written = [name for name, stamp in self._stamps.items() if _stamp(Path(name).expanduser()) != stamp]
        now = self._cells.digests()
        written += [name for name, digest in self._in_cells.items() if now.get(name) != digest]
        return {name: digest for name, digest in self.digests.items() if name not in written}

    def lost_since(self, earlier: Mapping[str, str]) -> list[str]:
        """Return those of some earlier `inputs` whose content is no longer among ours, by any name."""
        return [name for name, digest in earlier.items() if digest not in self.digests.values()]

    def edited_since(self, earlier: Mapping[str, str]) -> list[str]:
        """Return those of some earlier `inputs` that now have other content under the same name."""
        return [name for name, digest in earlier.items() if self.digests.get(name, digest) != digest]
