"""The names that a change gives to a file's modules, classes and objects."""

import ast
import re
from collections.abc import Iterator

from upstreamer.patches.python_source import parse

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def added_names(path: str, before: bytes, after: bytes) -> set[str]:
    """A file that is not Python can define operators and settings, so all of its words count."""
    old, new = (parse(source) if path.endswith(".py") else None for source in (before, after))
    modules = set() if before else set(path.removesuffix(".py").split("/"))
    if old is None or new is None:
        old_words, new_words = (set(re.findall(rb"\w+", source)) for source in (before, after))
        return {word.decode() for word in new_words - old_words}
    return modules | {name for _, name in {*_definitions(new, "")} - {*_definitions(old, "")}}


def _definitions(
    parent: ast.AST, owner: str, in_function: bool = False
) -> Iterator[tuple[str, str]]:
    """Each name that code elsewhere could look up, with the class that it is defined in."""
    for node in ast.iter_child_nodes(parent):
        match node:
            case ast.Attribute(attr=name, ctx=ast.Store()):
                yield owner, name
            case ast.Call(func=function, args=arguments) if _sets_by_name(function):
                texts = (given.value for given in arguments if isinstance(given, ast.Constant))
                yield from ((owner, text) for text in texts if isinstance(text, str))
            case _ if in_function:  # a local variable is nobody's attribute
                pass
            case ast.Name(id=name, ctx=ast.Store()):
                yield owner, name
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield owner, name
            case ast.ClassDef(name=name):
                yield owner, name
            case ast.alias(name=name, asname=alias):
                yield owner, alias or name
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node, f"{owner}.{node.name}")
        else:
            yield from _definitions(node, owner, in_function or isinstance(node, _Function))


def _sets_by_name(function: ast.expr) -> bool:
    """Such as `setattr(layer, "scale", 1)` and torch's `self.register_buffer("scale", one)`."""
    name = ast.unparse(function).rpartition(".")[2]
    return name in ("setattr", "__setattr__", "add_module") or name.startswith("register_")
