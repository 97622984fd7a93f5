"""The contents of `upstream.toml` and `series.toml`."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from upstreamer.model.environment import Needs, version_range
from upstreamer.model.names import check_git_url, check_name, check_relative
from upstreamer.model.pin import Pin

FORMAT = 1

Device = Literal["cpu", "cuda", "neuron"]
Role = Literal["proof", "guard"]
State = Literal["active", "landed", "superseded", "withdrawn"]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]


class Upstream(Struct, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    git: str | None = None
    pypi: str | None = None
    import_path: tuple[str, ...] = (".",)
    packages: tuple[str, ...] = ()
    release_prefix: str = ""
    context: Annotated[int, Meta(ge=1, le=1000)] = 3

    def __post_init__(self) -> None:
        if self.git is None and self.pypi is None:
            raise ValueError("an upstream needs a source: git, pypi or both")
        if self.git is not None:
            check_git_url(self.git)
        if self.pypi is not None:
            check_name(self.pypi, "PyPI project")
        for path in self.import_path:
            check_relative(path, "import_path")
        if self.release_prefix:
            check_relative(self.release_prefix, "release_prefix")
        for package in self.packages:
            if not package.isidentifier():
                raise ValueError(f"packages takes top-level import names, not {package!r}")


class Validation(Needs, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    script: str
    ranks: Annotated[int, Meta(ge=1, le=65536)]
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    device: Device = "cpu"
    timeout: Seconds = 600.0
    stall: Seconds | None = None
    fails_with: str | None = None
    role: Role = "proof"
    setup: tuple[str, ...] = ()
    tests_from_patch: tuple[str, ...] = ()
    shows: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name, "validation")
        check_relative(self.script, "script")
        for path in self.setup:
            check_relative(path, "setup")
        for path in self.tests_from_patch:
            check_relative(path, "tests_from_patch")
        for key in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", key):
                raise ValueError(f"{key!r} is not the name of an environment variable")
        if any("\0" in text for text in (*self.args, *self.env.values())):
            raise ValueError("args and env cannot hold a NUL character")
        if self.fails_with == "":
            raise ValueError("fails_with is empty, which matches anything: leave it out instead")
        try:
            re.compile(self.fails_with or "")
        except (re.error, OverflowError) as error:
            raise ValueError(f"fails_with {self.fails_with!r} is not a regex: {error}") from None

    @property
    def script_path(self) -> str:
        return PurePosixPath(self.script).as_posix()


class Override(Needs, frozen=True, omit_defaults=True, kw_only=True):
    """Other needs for a range of upstream versions."""

    versions: str

    def __post_init__(self) -> None:
        super().__post_init__()
        version_range(self.versions)


class Series(Needs, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    pin: Pin
    state: State = "active"
    patches: tuple[str, ...] = ()
    issues: tuple[str, ...] = ()
    related: tuple[str, ...] = ()
    ai_assisted: bool = False
    override: tuple[Override, ...] = ()
    validation: tuple[Validation, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for path in self.patches:
            check_relative(path, "patches")
        for what, names in (
            ("patch", list(self.patches)),
            ("validation", [validation.name for validation in self.validation]),
        ):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"the {what} {twice[0]!r} is listed twice")

    def needs(self, validation: Validation) -> Needs:
        needs = Needs().overridden_by(self)
        for override in self.override:
            if self.pin.version and version_range(override.versions).contains(self.pin.version):
                needs = needs.overridden_by(override)
        return needs.overridden_by(validation).normalised()
