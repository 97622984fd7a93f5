"""What a validation's program does first, as far as that can be read without running it."""

import ast
import builtins
import importlib.util
import re
import shutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_PYTHON = re.compile(r"python[\d.]*|torchrun")
_TORCHRUN = ("torch.distributed.run", "torch.distributed.launch")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_HARMLESS_CALLS = {*dir(builtins), "os", "Path"} - {"exec", "eval", "setattr"}


@dataclass
class ProgramStart:
    imports: list[str] = field(default_factory=list)  # statements that it is sure to run as it is
    # Those that it may never reach, or only after it has put stand-ins in place.
    later_imports: list[str] = field(default_factory=list)
    prepares_imports: bool = False  # it runs code that could change what a later import does
    pytest: list[str] | None = None  # the arguments, if it starts pytest
    folder: Path | None = None  # which Python adds to the import path
    missing: str | None = None  # a program or a file that it names, and that is not there
    unread: str | None = None  # what cannot be read of it


def of_script(file: Path, package: str = "") -> ProgramStart:
    start = ProgramStart(folder=file.resolve().parent)
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError):  # the ranks' Python, which may be newer, has the last word
        start.imports = [f"compile(open({str(file)!r}, 'rb').read(), {file.name!r}, 'exec')"]
        start.unread = f"the imports of {file.name}, which upstreamer's own Python cannot read"
        start.prepares_imports = True
        return start
    for node in body:
        is_sure = isinstance(node, ast.Import | ast.ImportFrom) and not start.prepares_imports
        (start.imports if is_sure else start.later_imports).extend(_imports_in(node, package))
        start.prepares_imports = start.prepares_imports or _may_prepare_imports(node)
    return start


def of_command(argv: Sequence[str], tree: Path, roots: Sequence[Path], path: str) -> ProgramStart:
    """`roots` are the import path, and `path` is the PATH."""
    program, *words = argv
    if not shutil.which(tree / program if "/" in program else program, path=path):
        return ProgramStart(missing=f"the program {program}")
    name = Path(program).name
    if name == "pytest":
        return ProgramStart(pytest=words)
    while words and _PYTHON.fullmatch(name):
        word = words.pop(0)
        if word in ("-c", "--no-python", "--no_python"):
            break
        if word in ("-m", "--module") and words and (module := words.pop(0)) not in _TORCHRUN:
            if module == "pytest":
                return ProgramStart(pytest=words, folder=tree)
            if all(map(str.isidentifier, module.split("."))):
                return _of_module(module, tree, roots)
            break
        if word.endswith(".py") and not word.startswith("-"):
            is_there = (tree / word).is_file()
            return of_script(tree / word) if is_there else ProgramStart(missing=f"the file {word}")
    return ProgramStart(unread=f"the imports of whatever {name} runs")


def _of_module(module: str, tree: Path, roots: Sequence[Path]) -> ProgramStart:
    """It is read and not imported, since it may train without asking for `__main__`."""
    stem = module.replace(".", "/")
    for root in (tree, *roots):
        for end, package in (("/__main__.py", module), (".py", module.rpartition(".")[0])):
            if (file := root / f"{stem}{end}").is_file():
                start = of_script(file, package)
                start.imports[:0] = [f"import {package}"] if package else []
                start.folder = tree
                return start
    look_up = f"import importlib.util\nif not importlib.util.find_spec({module!r}): import {module}"
    return ProgramStart([look_up], folder=tree, unread=f"the imports of the module {module}")


def _imports_in(node: ast.AST, package: str) -> Iterator[str]:
    """Without those in a `try`, which the program expects to fail."""
    if isinstance(node, ast.Import):
        yield from (f"import {alias.name}" for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        if node.level <= len(package.split(".")) and package:
            module = importlib.util.resolve_name(module, package)
        yield f"from {module} import {', '.join(alias.name for alias in node.names)}"
    elif not (isinstance(node, ast.Try) and node.handlers):
        for child in ast.iter_child_nodes(node):
            yield from _imports_in(child, package)


def _may_prepare_imports(node: ast.stmt) -> bool:
    """Anything may, but for definitions, docstrings, and names that are given plain values."""
    if isinstance(node, _DEFINITIONS):
        return False
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return True
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    calls = [ast.unparse(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)]
    return not all(isinstance(target, ast.Name) for target in targets) or any(
        re.split(r"\W", call)[0] not in _HARMLESS_CALLS for call in calls
    )
