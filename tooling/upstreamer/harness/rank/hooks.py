"""Ways to see what torch and the test frameworks do, without importing them or changing it."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from ..shared.stacks import drop_harness_frames

Callback = Callable[[ModuleType], None]
_waiting: dict[str, list[Callback]] = {}


def find_after(finder: Any, name: str, *more: Any) -> ModuleSpec | None:
    """Where the finders that come after this one would find a module."""
    for later in sys.meta_path[sys.meta_path.index(finder) + 1 :]:
        find = getattr(later, "find_spec", None)
        spec: ModuleSpec | None = find(name, *more) if find else None
        if spec is not None:
            return spec
    return None


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = find_after(self, name, path, target) if name in _waiting else None
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                for callback in _waiting.pop(module.__name__, ()):
                    callback(module)

            loader.exec_module = execute_and_tell
        return spec


_FINDER = _Finder()


def when_imported(name: str, callback: Callback) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """Have `around(original, *args, **kwargs)` called in place of a function, if that exists."""
    original = getattr(owner, name, None)
    if original is None:
        return

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return around(original, *args, **kwargs)
        except BaseException as error:
            drop_harness_frames(error)
            raise

    _never_compile(wrapper.__code__)
    setattr(owner, name, functools.wraps(original)(wrapper))


def wrap_virtual(owner: type, name: str, around: Callable[..., Any]) -> None:
    """`wrap` for a virtual C++ method, which Python classes may inherit.

    For those, pybind11 takes the wrapper for an override, and would call it again without end.
    It does not if the call comes from a function with the method's name and the same `self`.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    def inherited(self: object, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs)

    inherited.__code__ = inherited.__code__.replace(co_name=name)
    wrap(owner, name, lambda _original, /, *args, **kwargs: around(inherited, *args, **kwargs))


def _never_compile(code: CodeType) -> None:
    """After a graph break, torch.compile would go on to trace this code and all that it calls."""
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    if frames and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
