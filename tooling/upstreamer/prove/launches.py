"""How a test asks to be started: by itself or by torchrun, on how many ranks, on which device.

A test that runs shows its ranks by making them. One that skips or fails for want of them only
says so in its message and in its conditions, and those are read here.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from upstreamer.harness.shared.devices import DeviceName
from upstreamer.workspace.settings import Validation

_GPU = re.compile(r"gpu|cuda|nccl|nvidia|accelerator|device_count", re.I)
_NO_GPU_ERROR = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|NCCL built in|no GPUs found"
    r"|Cannot access accelerator|0 active drivers|has no attribute '_cuda_"
)
_NO_LAUNCHER = re.compile(
    r"\b(LOCAL_)?RANK\b|WORLD_SIZE|MASTER_(ADDR|PORT)|torchrun|\d+ (ranks|processes)"
    r"|[Ww]orld.size|process group has not been initialized"
)
_READS_LAUNCHER = re.compile(
    r"""(environ\[|environ\.get\(|getenv\()\s*["'](LOCAL_RANK|RANK|WORLD_SIZE)["'](?!]\s*=[^=])"""
    r"""|["'](LOCAL_RANK|RANK|WORLD_SIZE)["'] (not )?in os\.environ|torchrun"""
)
_NUMBERS = {"one": 1, "two": 2, "three": 3, "four": 4, "eight": 8}
_COUNT_IN_WORDS = re.compile(
    rf"\b(\d+|{'|'.join(_NUMBERS)})\+? (?:or more )?(?:cuda )?(?:gpu|device|rank|process|accel)",
    re.I,
)
_COUNT_COMPARED = re.compile(
    r"(?:device_count|world_size|num_gpus|n_?gpus?)\W{0,12}?(<=|>=|==|!=|<|>) *(\d+)", re.I
)
_COUNT_GIVEN = re.compile(r"(?:nproc.per.node[= ]|_lt_x_\w+\(|nprocs=)(\d+)")
_MOST_RANKS = 16  # a larger number is about something else


@dataclass(frozen=True)
class Launch:
    """The keys of a validation that say how it starts."""

    once: bool = True
    ranks: int = 1
    device: DeviceName = "cpu"

    def validation(self, name: str, **keys: Any) -> Validation:
        return Validation(name=name, once=self.once, ranks=self.ranks, device=self.device, **keys)


def lacks_a_gpu(message: str, is_skip: bool, code: Iterable[ast.AST]) -> bool:
    """`message` is a test's error or its reason for skipping, and `code` is what it uses."""
    if not is_skip:
        return _NO_GPU_ERROR.search(message) is not None
    return any(map(_GPU.search, [message, *_skip_conditions(code)]))


def gpus_wanted(message: str, code: Iterable[ast.AST]) -> int:
    code = list(code)
    counts = [count for text in [message, *_skip_conditions(code)] for count in _counts(text)]
    return max([1, *counts, *_world_sizes(code)])


def lacks_a_launcher(message: str) -> bool:
    return _NO_LAUNCHER.search(message) is not None


def expects_a_launcher(source: str) -> bool:
    """Whether a file reads the variables that torchrun sets."""
    return _READS_LAUNCHER.search(source) is not None


def ranks_wanted(*texts: str) -> int:
    """The first number of ranks that one of these messages or files names, or else 2."""
    return next((count for text in texts for count in _counts(text) if count > 1), 2)


def _counts(text: str) -> list[int]:
    counts = [int(number) for number in _COUNT_GIVEN.findall(text)]
    for comparison, number in _COUNT_COMPARED.findall(text):
        counts.append(int(number) + (comparison in ("<=", ">")))
    counts += [int(_NUMBERS.get(word.lower(), word)) for word in _COUNT_IN_WORDS.findall(text)]
    return [count for count in counts if count <= _MOST_RANKS]


def _skip_conditions(code: Iterable[ast.AST]) -> list[str]:
    """The decorators and `if`s that can skip a test, and the constants and helpers they name."""
    code = list(code)
    conditions: list[ast.AST] = []
    for node in code:
        if isinstance(node, ast.expr):  # a decorator or a base of its class
            conditions.append(node)
        for part in ast.walk(node):
            conditions += getattr(part, "decorator_list", [])
            if _may_skip(part):
                conditions.append(part)
    texts = [text for text in map(ast.unparse, conditions) if re.search("(?i)skip|require", text)]
    named = set(re.findall(r"\w+", " ".join(texts)))
    return [*texts, *(ast.unparse(node) for node in code if _defined_by(node) in named)]


def _may_skip(node: ast.AST) -> bool:
    """Such as `if gpus < 2: self.skipTest(...)`, or `needs_gpu = pytest.mark.skipif(...)`."""
    if isinstance(node, ast.If):
        return any("skip" in ast.unparse(statement).lower() for statement in node.body)
    return isinstance(node, ast.Assign) and "skipif" in ast.unparse(node.value).lower()


def _defined_by(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
        case ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def _world_sizes(code: Iterable[ast.AST]) -> Iterator[int]:
    """Of a class that starts its ranks as torch's do, or of a call that starts them."""
    for node in code:
        if (_defined_by(node) or "").lower() == "world_size":
            yield from _integers(node)
        for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
            if re.search(r"multi_?process|spawn|start_processes", ast.unparse(call.func)):
                for keyword in call.keywords:
                    if keyword.arg in ("world_size", "nprocs"):
                        yield from _integers(keyword.value)


def _integers(node: ast.AST) -> list[int]:
    values = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [value for value in values if type(value) is int and value <= _MOST_RANKS]
