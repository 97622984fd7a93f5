"""Whether a series can run beside others, with no effect on its verdicts or on theirs.

Each side has a working folder, a temporary folder and a rendezvous of its own. So a program meets
another only through a path or a port that it names, through processes that it starts, or through
the clock. In doubt, a series runs alone.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from upstreamer.evidence.current import standings
from upstreamer.evidence.expected_failure import ends_deadlocks
from upstreamer.evidence.verdicts import Judgement
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import Validation

_SHORTEST_TIMEOUT = 60  # seconds; a shorter one could be reached on a busy machine
_MOST_SLOWDOWN = 4
_PATHS = r"""["'=](/\w|~|\.\./)|__file__|argv\[0\]|sys\.path|\.home\(|file://|(?i:shared_?memory)"""
_PORTS = r"tcp://|localhost|127\.0\.0\.1|(?i:(?<![a-z])port\b)|TCPStore|socket|init_rpc"
_PROCESSES = (
    r"subprocess|(?i:multiprocess)|spawn|os\.(system|fork|popen|exec)|elastic|Distrib\w+Test"
)
_CLOCK = r"time\.(time|monotonic|sleep)|perf_counter|timeit|elapsed_time|(?i:timeout)|from time "
_REACHES_OUT = re.compile("|".join((_PATHS, _PORTS, _PROCESSES, _CLOCK)))


def is_independent(context: Context, series: StoredSeries, planned: Sequence[Validation]) -> bool:
    """`planned` are the validations that will run, with the command line's overrides."""
    if not all(map(_has_independent_settings, planned)):
        return False
    earlier = {s.validation.name: s.judgement for s in standings(context.workspace, series)}
    if any(_was_delicate(earlier[validation.name], validation) for validation in planned):
        return False
    # A program may also be given a path through a variable of the user's shell.
    paths = [name for name, value in os.environ.items() if "/" in value and name != "TMPDIR"]
    return not any(
        _REACHES_OUT.search(text) or set(re.findall(r"""["'](\w+)["']""", text)).intersection(paths)
        for validation in planned
        for text in _texts(context, series, validation)
    )


def _has_independent_settings(validation: Validation) -> bool:
    starts_own_ranks = validation.once or validation.program == "command"
    goes_by_the_clock = (
        validation.stall is not None
        or validation.timeout < _SHORTEST_TIMEOUT
        or validation.repeat > 1
        or not ends_deadlocks(validation)
        or any(figure.is_measurement for figure in validation.figure)
    )
    chooses_devices = validation.device == "neuron" or any(
        name in validation.env for name in DEVICES["cuda"].variables
    )
    return not (starts_own_ranks or goes_by_the_clock or chooses_devices)


def _was_delicate(earlier: Judgement | None, validation: Validation) -> bool:
    """Whether its last runs showed a race, or came near the timeout."""
    if earlier is None:
        return False
    seconds = (side.seconds for run in earlier.runs for side in run.sides)
    return earlier.varies or max(seconds, default=0) * _MOST_SLOWDOWN > validation.timeout


def _texts(context: Context, series: StoredSeries, validation: Validation) -> Iterator[str]:
    """The program's arguments, variables and own code."""
    root = context.workspace.root
    yield from (f'"{word}"' for word in validation.arguments)
    yield from (f"{name}={value}" for name, value in validation.env.items())
    if script := validation.script_path:
        yield from _with_helpers(root / script, (root / script).parent, set())
        return
    words = (posixpath.normpath(word.partition("::")[0]) for word in validation.arguments)
    paths = [word for word in words if not word.startswith(("-", "/", ".."))]
    yield from (f'"{root / path}"' for path in paths if "/" in path and os.path.exists(root / path))
    with context.working(), context.workspace.lock(series.name, context.say):
        built = trees.build(context, series)
        with built.repository.batch():
            in_tree = built.repository.entries(built.tip)
            tests = [file for file in in_tree if any(_is_below(file, path) for path in paths)]
            above = {f"{up / 'conftest.py'}" for f in tests for up in PurePosixPath(f).parents}
            for file in sorted({*tests, *above} & {*in_tree} if tests else in_tree):
                if file.endswith(".py"):
                    yield built.repository.content(in_tree[file]).decode(errors="replace")


def _is_below(file: str, path: str) -> bool:
    return f"{file}/".startswith(f"{path}/")


def _with_helpers(file: Path, folder: Path, seen: set[Path]) -> Iterator[str]:
    """The file's text, and those of the modules and packages in `folder` that it imports."""
    seen.add(file)
    yield (text := file.read_text(errors="replace"))
    imports = " ".join(re.findall(r"(?m)^.*import.*", text))
    for name in set(re.findall(r"\w+", imports, re.ASCII)):
        for helper in [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]:
            if helper not in seen:
                yield from _with_helpers(helper, folder, seen)
