"""The contents of `upstream.toml` and `series.toml`."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, convert, field

from upstreamer.base.names import (
    BadValueError,
    check_argument,
    check_git_url,
    check_name,
    check_regex,
    check_relative,
    checking,
)
from upstreamer.harness.shared.devices import DEVICES, DeviceName
from upstreamer.workspace.conventions import Conventions
from upstreamer.workspace.needs import Needs, version_range
from upstreamer.workspace.pin import Pin

Role = Literal["proof", "guard", "new"]
Launcher = Literal["fork", "torchrun"]
Command = str | tuple[str, ...]  # for a shell, or a program and its arguments
Program = Literal["script", "pytest", "command"]
State = Literal["active", "landed", "superseded", "withdrawn"]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Tolerance = Annotated[float, Meta(ge=0, le=1e300)]
ContextWidth = Annotated[int, Meta(ge=1, le=1000)]
MOST_RANKS, MOST_REPEATS = 65536, 100_000
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d*)?(?:[eE][-+]?\d+)?"
_NUMBER = rf"[-+]?(?:{_DIGITS}|(?i:nan|inf)\b)"


def as_shell(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def full_name(upstream: str, name: str | None) -> str | None:
    """One series may name another without their upstream."""
    return (name if "/" in name else f"{upstream}/{name}") if name else None


def check_env(env: Mapping[str, str]) -> None:
    if wrong := [key for key in env if not re.fullmatch(r"[A-Za-z_]\w*", key)]:
        raise BadValueError("env", f"{wrong[0]!r} is not the name of an environment variable")


def _check_paths(**paths: Iterable[str]) -> None:
    for key, values in paths.items():
        with checking(key):
            for path in values:
                check_relative(path)


class Nightly(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What `nightly` means for one upstream."""

    branch: str | None = None
    names_commit: bool = False  # the branch's last subject names the commit that is meant
    tags: str | None = None
    prerelease: bool = False

    def __post_init__(self) -> None:
        if (self.branch is not None) + (self.tags is not None) + self.prerelease != 1:
            raise ValueError("set exactly one of branch, tags and prerelease")
        if self.names_commit and self.branch is None:
            raise BadValueError("names_commit", "it goes only with branch")
        for key, value in (("branch", self.branch), ("tags", self.tags)):
            with checking(key):
                if value is not None:
                    check_argument(value, key)


class Upstream(Struct, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    git: str | None = None
    pypi: str | None = None
    import_path: tuple[str, ...] = (".",)
    packages: tuple[str, ...] = ()
    release_prefix: str = ""
    context: ContextWidth = 3
    nightly: Nightly | str | None = None
    build: Command = ()
    overlay: bool = False
    pull_requests: Conventions = Conventions()

    def __post_init__(self) -> None:
        if self.git is None and self.pypi is None:
            raise ValueError("an upstream needs a source: git, pypi or both")
        if self.git is not None:
            with checking("git"):
                check_git_url(self.git)
        if self.pypi is not None:
            with checking("pypi"):
                check_name(self.pypi, "PyPI project")
        _check_paths(import_path=self.import_path, release_prefix=[self.release_prefix or "."])
        if "\0" in "".join(self.build):
            raise BadValueError("build", "it holds a NUL character")
        if wrong := [name for name in self.packages if not name.isidentifier()]:
            raise BadValueError("packages", f"{wrong[0]!r} is not a top-level import name")
        with checking("nightly"):
            rule = self.nightly_rule
        if (self.pypi if rule.prerelease else self.git) is None:
            source = "pypi" if rule.prerelease else "git"
            raise BadValueError("nightly", f"this kind of nightly needs the source {source}")

    @property
    def nightly_rule(self) -> Nightly:
        if self.nightly is None:
            return Nightly(branch="HEAD") if self.git else Nightly(prerelease=True)
        return Nightly(branch=self.nightly) if isinstance(self.nightly, str) else self.nightly


class Figure(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A number that the ranks print, and what the after side's must be, next to the before's."""

    name: Annotated[str, Meta(min_length=1)]
    pattern: str | None = None
    rank: Annotated[int, Meta(ge=0)] | None = None
    take: Literal["each", "last", "mean", "median", "min", "max"] = "each"
    expect: Literal["equal", "at-most", "at-least", "any"] = "equal"
    atol: Tolerance = 0.0
    rtol: Tolerance = 0.0

    def __post_init__(self) -> None:
        if check_regex("pattern", self.regex).groups != 1:
            raise BadValueError("pattern", "it needs exactly one group, around the number")

    @property
    def is_measurement(self) -> bool:
        """One that need not be equal, such as a time, may depend on what else the machine does."""
        return self.expect != "equal" or self.atol > 0 or self.rtol > 0

    @property
    def regex(self) -> str:
        return self.pattern or rf"(?<![\w/]){re.escape(self.name)}['\"]?[ \t]*[:=][ \t]*({_NUMBER})"


class Validation(Needs, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    ranks: Annotated[int, Meta(ge=1, le=MOST_RANKS)]
    script: str | None = None
    pytest: tuple[str, ...] | None = None
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    once: bool = False
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    device: DeviceName = "cpu"
    needed_paths: tuple[str, ...] = field(default=(), name="needs")  # skipped without one of these
    timeout: Seconds = 600.0
    stall: Seconds | None = None
    fails_with: str | None = None
    expects_crash: str | None = None
    role: Role = "proof"
    setup: tuple[str, ...] = ()
    tests_from_patch: tuple[str, ...] | bool = ()  # beside a proof's changed tests; false for none
    shows: str = ""
    stand_ins: tuple[str, ...] = ()
    repeat: Annotated[int, Meta(ge=1, le=MOST_REPEATS)] = 1
    launcher: Launcher | None = None
    end_deadlocks: bool = True
    build: Command | None = None
    overlay: bool | None = None
    figure: tuple[Figure, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        with checking("name"):
            check_name(self.name, "validation")
        programs = [key for key in get_args(Program) if getattr(self, key) is not None]
        if not programs:
            raise ValueError("missing the key `script`, `pytest` or `command`")
        if programs[1:]:
            raise BadValueError(programs[1], "give only one of script, pytest and command")
        scripts = [] if self.script is None else [self.script]
        _check_paths(script=scripts, setup=self.setup, tests_from_patch=self.lent_paths)
        _check_paths(needs=[path for path in self.needed_paths if not path.startswith(("/", "~"))])
        if self.tests_from_patch is True:
            raise BadValueError("tests_from_patch", "it is a list of paths, or false")
        check_env(self.env)
        lists = {"args": self.args, "pytest": self.pytest, "command": self.command}
        lists |= {"build": tuple(self.build or ()), "needs": self.needed_paths}
        for key, texts in {**lists, "env": tuple(self.env.values())}.items():
            if any("\0" in text for text in texts or ()):
                raise BadValueError(key, "a value holds a NUL character")
        for key, pattern in (
            ("fails_with", self.fails_with),
            ("expects_crash", self.expects_crash),
        ):
            if pattern == "":
                raise BadValueError(key, "it is empty, which matches anything: leave it out")
            check_regex(key, pattern or "")
        names = [figure.name for figure in self.figure]
        if twice := [name for name in names if names.count(name) > 1]:
            raise BadValueError("figure", f"{twice[0]!r} is listed twice")

    @property
    def program(self) -> Program:
        return "script" if self.script else "command" if self.command else "pytest"

    @property
    def script_path(self) -> str | None:
        return self.script and PurePosixPath(self.script).as_posix()

    @property
    def arguments(self) -> tuple[str, ...]:
        """The script or the command with its arguments, or pytest's."""
        start = (self.script_path,) if self.script_path else self.command or self.pytest or ()
        return (*start, *self.args)

    @property
    def lent_paths(self) -> list[str]:
        """The paths that `tests_from_patch` names."""
        paths = () if isinstance(self.tests_from_patch, bool) else self.tests_from_patch
        return [path and PurePosixPath(path).as_posix() for path in paths]

    def overlays(self, upstream: Upstream) -> bool:
        return upstream.overlay if self.overlay is None else self.overlay

    def build_command(self, upstream: Upstream) -> Command:
        return upstream.build if self.build is None else self.build

    @property
    def usual_launcher(self) -> Launcher:
        return self.launcher or DEVICES[self.device].launcher


class Override(Needs, frozen=True, omit_defaults=True, kw_only=True):
    """Other needs for a range of upstream versions."""

    versions: str

    def __post_init__(self) -> None:
        super().__post_init__()
        with checking("versions"):
            version_range(self.versions)


class Series(Needs, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    pin: Pin
    state: State = "active"
    reason: str = ""  # for the state
    landed_in: str | None = None
    released_in: str | None = None  # the first release that holds it; until then it is watched
    part_of: str | None = None  # the series that a rebase dropped these landed patches from
    backport_of: str | None = None  # the series that this one is a copy of
    original_hash: str | None = None  # of that series' patches, as they were copied
    copy_hash: str | None = None  # of this one's patches, as long as they are only a copy
    tracks: str | None = None  # what a bare rebase follows, in place of the upstream's nightly
    depends_on: str | tuple[str, ...] | None = None
    patches: tuple[str, ...] = ()
    context: ContextWidth | None = None
    pull_request: str | int | None = None
    issues: tuple[str, ...] = ()
    related: tuple[str, ...] = ()
    ai_assisted: bool | None = None  # None: the author has not said
    ticked: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    override: tuple[Override, ...] = ()
    validation: tuple[Validation, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_paths(patches=self.patches)
        if self.tracks is not None:
            with checking("tracks"):
                check_argument(self.tracks, "branch or release line")
        for key, names in (
            ("patches", list(self.patches)),
            ("validation", [validation.name for validation in self.validation]),
        ):
            if twice := [name for name in names if names.count(name) > 1]:
                raise BadValueError(key, f"{twice[0]!r} is listed twice")
        if isinstance(self.depends_on, tuple) and len(self.depends_on) > 1:
            raise BadValueError("depends_on", "a series has one parent: stack that on the other")

    def parent(self, upstream: str) -> str | None:
        """The full name of the series that this one is stacked on."""
        return full_name(upstream, "".join(self.depends_on or ""))

    def original(self, upstream: str) -> str | None:
        """The full name of the series that this one is a backport of."""
        return full_name(upstream, self.backport_of)

    def needs(self, validation: Validation) -> Needs:
        needs = Needs().overridden_by(self)
        for override in self.override:
            if self.pin.version and version_range(override.versions).contains(self.pin.version):
                needs = needs.overridden_by(override)
        return needs.overridden_by(validation).normalised()


def as_recorded(name: str, settings: Mapping[str, object]) -> Validation:
    """A validation with the settings that a run stored, whatever they are today."""
    return convert({**settings, "name": name}, Validation)
