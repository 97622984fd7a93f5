"""Tells a test that the patches delete from one that vanishes as a side effect of them."""

import ast
import hashlib
from collections.abc import Iterable, Mapping

from msgspec import Struct

from upstreamer.patches.python_source import parse

# A file's classes and test functions, as `Class`, `Class::test` and `test`. Each has a hash of what
# decides its parameters.
Definitions = dict[str, str]


class TestFile(Struct, frozen=True):
    """What a test file defines before the patches, and after them."""

    before: Definitions
    after: Definitions | None  # None if they delete or rename it

    @property
    def removed(self) -> list[str]:
        return [name for name in self.before if name not in (self.after or ())]


def definitions(source: bytes) -> Definitions | None:
    """The classes and tests that a file defines, or None if this Python cannot parse it."""
    if (module := parse(source)) is None:
        return None
    constants = {
        name.id: ast.dump(statement)
        for statement in module.body
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        for name in ast.walk(statement)
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
    }
    defined: Definitions = {}

    def visit(parent: ast.AST, prefix: str, decorators_above: list[ast.expr]) -> None:
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                if not isinstance(node, ast.expr):  # such as `if HAS_TRITON:`
                    visit(node, prefix, decorators_above)
                continue
            decorators = [*decorators_above, *node.decorator_list]
            if isinstance(node, ast.ClassDef):
                visit(node, f"{prefix}{node.name}::", decorators)
            if isinstance(node, ast.ClassDef) or node.name.startswith("test"):
                parts = [part for decorator in decorators for part in ast.walk(decorator)]
                used = [constants.get(part.id) for part in parts if isinstance(part, ast.Name)]
                text = repr([*map(ast.dump, decorators), *used])
                defined[prefix + node.name] = hashlib.sha256(text.encode()).hexdigest()[:12]

    visit(module, "", [])
    return defined


def is_deleted(test: str, files: Mapping[str, TestFile]) -> bool:
    """Whether the patches delete pytest's `a/b.py::Class::test[1]`, or unittest's `a.b.C.test`."""
    path, *parts = test.partition("[")[0].split("::")
    if parts:
        return path in files and _is_deleted_from(files[path], parts, "[" in test)
    *modules, class_name, function = ["", *path.split(".")]
    return any(
        _is_deleted_from(file, [class_name, function], has_parameters=False)
        for name, file in files.items()
        if modules[-1:] in ([""], [name.removesuffix(".py").rpartition("/")[2]])
        and _written_as(class_name, file.before)
    )


def _is_deleted_from(file: TestFile, parts: list[str], has_parameters: bool) -> bool:
    if file.after is None:
        return True
    *classes, function = parts
    owner = _written_as("::".join(classes), file.before)
    if owner and owner not in file.after:
        return True
    written = _written_as(function, (name.rpartition("::")[2] for name in file.before))
    # Where its own class does not define it, it is inherited from one that does.
    names = [name for name in file.before if name.rpartition("::")[2] == written]
    names = [name for name in names if name == f"{owner}::{written}".lstrip(":")] or names
    is_variant = has_parameters or written != function
    return any(
        name not in file.after or (is_variant and file.after[name] != file.before[name])
        for name in names
    )


def _written_as(name: str, defined: Iterable[str]) -> str:
    """The name in the source: torch and `parameterized` add suffixes, as in `TestSumCPU`."""
    return max(filter(name.startswith, defined), key=len, default="")
