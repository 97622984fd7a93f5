"""Finds the tests of a file that a change touches, by reading the file and not by running it.

A test has changed if it has, or if anything in the same file that it uses has: a helper, a
fixture, a constant, an import, or its class's `setUp`.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeGuard

from upstreamer.patches.python_source import parse

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_RUN_FOR_EVERY_TEST = ("setup", "teardown", "pytestmark", "world_size")  # as prefixes, in any case


@dataclass(frozen=True)
class WrittenTest:
    """A test as its file has it. pytest may make several from it, with longer names."""

    owner: str  # its class, or empty
    name: str  # empty for the tests that a class inherits from another file
    code: tuple[ast.AST, ...]  # its own, and all in the file that it uses
    is_inherited: bool  # by another class of the file

    @property
    def keywords(self) -> str:
        """An expression for pytest's `-k`."""
        words = [self.name] if self.is_inherited and self.name else [self.owner, self.name]
        return " and ".join(filter(None, words))


def changed_tests(before: bytes, after: bytes) -> list[WrittenTest] | None:
    """None if this Python cannot parse the file."""
    if (new := parse(after)) is None:
        return None
    old = parse(before)
    known = {_fingerprint(test) for test in written_tests(old)} if old else set()
    return [test for test in written_tests(new) if _fingerprint(test) not in known]


def written_tests(module: ast.Module) -> Iterator[WrittenTest]:
    statements = list(_flattened(module.body))
    classes = [node for node in statements if isinstance(node, ast.ClassDef)]
    bases = {ast.unparse(base) for node in classes for base in node.bases}
    top_level = _by_name(statements)

    def used_by(start: list[ast.AST], members: dict[str, list[ast.AST]]) -> tuple[ast.AST, ...]:
        scopes = (members, top_level)
        defined = ((name, node) for scope in scopes for name in scope for node in scope[name])
        always = [node for name, node in defined if _is_always_used(name, node)]
        reached = dict.fromkeys(waiting := [*start, *always])
        while waiting:
            for name in _names_in(waiting.pop()):
                found = [node for scope in scopes for node in scope.get(name, ())]
                waiting += (new := [node for node in found if node not in reached])
                reached.update(dict.fromkeys(new))
        return tuple(reached)

    for node in statements:
        if _is_test(node):
            yield WrittenTest("", node.name, used_by([node], {}), is_inherited=False)
        elif isinstance(node, ast.ClassDef):
            body, heading = list(_flattened(node.body)), [*node.decorator_list, *node.bases]
            members = _by_name(body)
            for test in filter(_is_test, body):
                code = used_by([test, *heading], members)
                yield WrittenTest(node.name, test.name, code, node.name in bases)
            if node.bases and "Test" in node.name and not any(map(_is_test, body)):
                yield WrittenTest(node.name, "", used_by([*heading, *body], members), False)


def code_of(name: str, written: Iterable[WrittenTest]) -> tuple[ast.AST, ...]:
    """Of the test that pytest calls `file::Class::test[1]`, with any suffixes that it has added."""
    owner, _, function = name.partition("[")[0].partition("::")[2].rpartition("::")
    fitting = [test for test in written if function.startswith(test.name)]
    # An inherited test is written in another class than the one that pytest names.
    fitting.sort(key=lambda test: (len(test.name), owner.startswith(test.owner), len(test.owner)))
    return fitting[-1].code if fitting else ()


def _fingerprint(test: WrittenTest) -> tuple[str, str, frozenset[str]]:
    return test.owner, test.name, frozenset(map(ast.dump, test.code))


def _is_test(node: ast.AST) -> TypeGuard[_Function]:
    return isinstance(node, _Function) and node.name.startswith("test")


def _is_always_used(name: str, node: ast.AST) -> bool:
    """Whether pytest or unittest uses a definition without the test's naming it."""
    decorators = node.decorator_list if isinstance(node, _Function) else []
    is_automatic = any("autouse=True" in ast.unparse(decorator) for decorator in decorators)
    return is_automatic or name.lower().startswith(_RUN_FOR_EVERY_TEST)


def _flattened(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The statements of a scope, with those inside an `if`, a `try` or a `with`."""
    for node in body:
        if isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            yield from _flattened(ast.iter_child_nodes(node))
        elif isinstance(node, ast.stmt):
            yield node


def _by_name(statements: Iterable[ast.AST]) -> dict[str, list[ast.AST]]:
    """What defines each name of a scope. A class is all of itself but its tests."""
    defined: dict[str, list[ast.AST]] = defaultdict(list)
    for node in statements:
        if isinstance(node, ast.ClassDef):
            own = [part for part in node.body if not _is_test(part)]
            defined[node.name] += [*node.decorator_list, *node.bases, *own]
        elif isinstance(node, _Function):
            defined[node.name].append(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            # One by one, so that a new name leaves the users of the others unchanged.
            source = getattr(node, "module", None) or ""
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                origin = f"{source}.{alias.name}" if source or alias.asname else name
                defined[name].append(ast.Constant(origin))
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    defined[part.id].append(node)
    return defined


def _names_in(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        match part:
            # An argument of a test names a fixture.
            case ast.Name(id=name) | ast.arg(arg=name):
                yield name
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
                yield name
