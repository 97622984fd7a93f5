"""What a `setup.py` passes to `setup()`, found without running it.

A value is traced back through the variables and functions that it comes from. The strings in lists
on that way are requirements, and any other string may be part of the path of a file that it reads.
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

# Where a string stands: alone, in a list, in a table that is looked up by a package's name, or
# among the arguments of code that we cannot follow, where even a list holds no requirements.
_Place = Literal["value", "list", "table", "argument"]
_CONTAINERS = ("list", "set", "sorted", "tuple")


@dataclass
class Strings:
    listed: list[str]
    others: list[str]


class SetupScript:
    def __init__(self, source: str) -> None:
        """Raises SyntaxError."""
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        self._arguments: dict[str, ast.expr] = {}
        self._values: dict[str, list[ast.expr]] = defaultdict(list)  # all that a name is given
        self._items: dict[str, dict[str, ast.expr]] = defaultdict(dict)  # name["key"] = value
        self._opened: dict[ast.AST, ast.expr] = {}  # what a use of `f` means, inside `with … as f`
        for node in ast.walk(module):
            self._note(node)

    @property
    def name(self) -> str | None:
        return next(iter(self._strings(self._arguments.get("name")).others), None)

    @property
    def dependencies(self) -> Strings:
        return self._strings(self._arguments.get("install_requires"))

    @property
    def extras(self) -> dict[str, Strings]:
        entries = self._entries(self._arguments.get("extras_require"))
        if "tests_require" in self._arguments:
            entries.setdefault("test", self._arguments["tests_require"])
        return {name: self._strings(value) for name, value in entries.items()}

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._bind(target, value)
            case (
                ast.AugAssign(target=target, value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.For(target=target, iter=value)
            ):
                self._bind(target, value)
            case ast.With(items=items):
                opened = {
                    getattr(item.optional_vars, "id", ""): item.context_expr for item in items
                }
                uses = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
                self._opened |= {use: opened[use.id] for use in uses if use.id in opened}
            case ast.FunctionDef(name=name):
                returns = (inner for inner in ast.walk(node) if isinstance(inner, ast.Return))
                self._values[name] += [inner.value for inner in returns if inner.value]
            case ast.Call(func=ast.Name(id="setup") | ast.Attribute(attr="setup")):
                self._arguments |= {word.arg: word.value for word in node.keywords if word.arg}
            case ast.Call(func=ast.Attribute(value=target, attr="append" | "extend"), args=[value]):
                self._bind(target, ast.List([value]))

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        match target:
            case ast.Name(id=name):
                self._values[name].append(value)
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str(key))):
                earlier = self._items[name].get(key)
                self._items[name][key] = ast.BinOp(earlier, ast.Add(), value) if earlier else value

    def _entries(self, node: ast.expr | None, seen: tuple[str, ...] = ()) -> dict[str, ast.expr]:
        """Of a dictionary, as far as its keys are written out."""
        match node:
            case ast.Dict(keys=keys, values=values):
                return {
                    key.value: value
                    for key, value in zip(keys, values, strict=True)
                    if isinstance(key, ast.Constant) and isinstance(key.value, str)
                }
            case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
                return {keyword.arg: keyword.value for keyword in keywords if keyword.arg}
            case ast.Name(id=name) | ast.Call(func=ast.Name(id=name)) if name not in seen:
                entries: dict[str, ast.expr] = {}
                for value in self._values[name]:
                    entries |= self._entries(value, (*seen, name))
                return entries | self._items[name]
        return {}

    def _strings(self, node: ast.expr | None) -> Strings:
        found: dict[_Place, list[str]] = defaultdict(list)
        for text, place in self._trace(node, "value", set()) if node else ():
            found[place].append(text)
        others = [*found["value"], *found["argument"]]
        looked_up = [row for row in found["table"] if re.split(r"[ !<=>~@;]", row)[0] in others]
        return Strings([*found["list"], *looked_up], others)

    def _trace(
        self, node: ast.AST, place: _Place, seen: set[tuple[ast.AST, _Place]]
    ) -> Iterator[tuple[str, _Place]]:
        if (node, place) in seen:
            return
        seen.add((node, place))
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value, place
        for source, inner in self._sources(node):
            is_settled = place in ("argument", "table")
            yield from self._trace(source, place if is_settled else inner or place, seen)

    def _sources(self, node: ast.AST) -> Sequence[tuple[ast.AST, _Place | None]]:
        """What a node's value comes from, and in what place. None is the node's own place."""
        match node:
            case ast.Name(id=name):
                values = [self._opened[node]] if node in self._opened else self._values[name]
                return [(value, None) for value in values]
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return [(item, "list") for item in items]
            case ast.IfExp(body=body, orelse=otherwise):
                return [(body, None), (otherwise, None)]
            case ast.Subscript(value=table, slice=key):
                entry = isinstance(key, ast.Constant) and self._entries(table).get(str(key.value))
                return [(entry, None)] if entry else [(table, "table"), (key, "argument")]
            case ast.comprehension(iter=source):  # not its conditions, which name what is left out
                return [(source, "value")]
            case ast.Call(func=ast.Name(id=name)) if name in _CONTAINERS or self._values[name]:
                return [(child, "value") for child in ast.iter_child_nodes(node)]
            case ast.BinOp() | ast.Starred() | ast.ListComp() | ast.GeneratorExp():
                return [(child, "value") for child in ast.iter_child_nodes(node)]
        return [(child, "argument") for child in ast.iter_child_nodes(node)]
