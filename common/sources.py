"""Digests of the user's own code and of the files that it names, to tell later whether they have changed."""

import ast
import hashlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

MODEL_SUFFIXES = (".xml", ".urdf")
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


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


class Code:
    """The user's definitions that some classes and functions reach by name, in any of the user's modules.

    Comments, layout and the rest of a module, such as a script's call of `rollforge.fit`, are left out.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self._modules: dict[str, list[ast.stmt]] = {}
        self._reached: dict[str, set[int]] = {}
        for root in roots:
            for each in getattr(root, "__mro__", [root]):
                name = getattr(each, "__qualname__", "").partition(".")[0]
                self._reach(getattr(each, "__module__", None) or "", name)

    def _statements(self, module: str) -> list[ast.stmt]:
        if module not in self._modules:
            try:
                source = _file_of(module).read_bytes() if is_users_module(module) else b""
                body = ast.parse(source).body
            except (OSError, SyntaxError, ValueError):  # a notebook, or a compiled module
                body = []
            self._modules[module] = [each for each in body if not _runs_as_script(each)]
        return self._modules[module]

    def _reach(self, module: str, name: str | None) -> None:
        """Add the statements that define a name, or all of a module's, and then what those use."""
        for index, statement in enumerate(self._statements(module)):
            bound = _bound_by(statement)
            if not (name in bound or (bound and (name is None or "*" in bound))):
                continue
            if index not in self._reached.setdefault(module, set()):
                self._reached[module].add(index)
                for node in ast.walk(statement):
                    self._follow(module, node)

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

    def _definitions(self) -> Iterator[tuple[Path, list[ast.stmt]]]:
        for module, indices in self._reached.items():
            yield _file_of(module), [self._modules[module][index] for index in sorted(indices)]

    def digests(self) -> dict[str, str]:
        """Return a digest for each file that has some of the definitions."""
        return {
            str(file): hashlib.sha256("\n".join(map(ast.unparse, statements)).encode()).hexdigest()
            for file, statements in self._definitions()
        }

    def named_files(self) -> list[Path]:
        """Return the files that its texts name, beside their module or from the working directory."""
        return [
            path
            for file, statements in self._definitions()
            for node in ast.walk(ast.Module(statements, []))
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
            for path in (file.parent / node.value, Path(node.value))
            if os.path.isfile(path)  # noqa: PTH113 (it takes any text, where pathlib raises)
        ]


def _file_of(module: str) -> Path:
    return Path(getattr(sys.modules[module], "__file__", None) or os.devnull)


def _runs_as_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


def _with_assets(model: Path) -> list[Path]:
    """Return an MJCF or URDF file, with those that it includes and its meshes."""
    files, folders, names = [model], {model.parent}, list[str]()
    for file in files:  # it grows
        if file.suffix.lower() in MODEL_SUFFIXES:
            with file.open("rb") as reader:
                found = [(key, os.fsdecode(value)) for key, value in _ASSET.findall(reader.read(_BYTES_READ))]
            folders |= {file.parent, *(model.parent / value for key, value in found if key.endswith(b"dir"))}
            names += [value for key, value in found if not key.endswith(b"dir")]
            paths = (Path(os.path.normpath(folder / name)) for name in names for folder in sorted(folders))
            files += [path for path in dict.fromkeys(paths) if path not in files and os.path.isfile(path)]  # noqa: PTH113
    return files


def files_at(path: Path) -> list[Path]:
    """Return the files that a path stands for: a model's with its assets, or those of a modest folder."""
    if not path.is_dir():
        return _with_assets(path) if path.is_file() else []
    files: list[Path] = []
    for visited, (folder, _, names) in enumerate(os.walk(path)):
        files += [file for name in names if name[0] != "." and (file := Path(folder, name)).is_file()]
        if len(files) + visited > _FILES_IN_FOLDER:
            return []
    return sorted(files)


def digest(files: list[Path]) -> str:
    """Return a digest of the files' contents, which does not depend on where they lie."""
    whole = hashlib.sha256()
    for file in files:
        whole.update(str(file.stat().st_size).encode())
        with file.open("rb") as reader:
            whole.update(reader.read(_BYTES_READ // len(files)))
    return whole.hexdigest()
