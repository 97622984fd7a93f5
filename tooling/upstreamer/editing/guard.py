"""Add the guard that is shipped for an upstream to one of its series.

A shipped guard is a table, `templates/guards/UPSTREAM.toml.j2`, and the script that it runs.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import msgspec

from upstreamer.base import files
from upstreamer.base.errors import InputError
from upstreamer.workspace import tomlfile
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.packaged import shipped
from upstreamer.workspace.settings import Series
from upstreamer.workspace.shipped_upstreams import shipped_name

_SCRIPTS = {"torchtitan": "validation/torchtitan/real_trainer.py"}


@dataclass(frozen=True)
class GuardOptions:
    name: str
    device: str
    ranks: int
    args: Sequence[str]


def add_guard(context: Context, name: str, options: GuardOptions) -> tuple[str, list[str]]:
    """Returns the script's path in the workspace, and notes."""
    workspace = context.workspace
    with context.editing(name) as series:
        library = shipped_name(series.upstream_name, series.upstream)
        if library not in _SCRIPTS:
            raise InputError(
                f"no guard is shipped for {series.upstream_name}, only for {', '.join(_SCRIPTS)}",
                'Write a validation with role = "guard" in series.toml.',
            )
        if any(validation.name == options.name for validation in series.settings.validation):
            raise InputError(
                f"{name} already has a validation {options.name!r}",
                "Give this one another name with --name.",
            )
        script, table = _SCRIPTS[library], _table(library, series, options)
        packaged, own = shipped(script).read_bytes(), workspace.root / script

        def append(source: str) -> str:
            text = f"{source.rstrip()}\n\n{table}"
            _check(text)
            # Before the table, so that series.toml never names a script that is not there.
            if not own.exists():
                files.write_atomic(own, packaged)
            workspace.set_description_aside(name)
            return text

        path = workspace.series_file(name)
        tomlfile.edit_text(path, workspace.label(path), append)
    if own.read_bytes() == packaged:
        return script, []
    return script, [
        f"{script} differs from the shipped one, and was kept: check that `stand_ins` is true of it"
    ]


def _table(library: str, series: StoredSeries, options: GuardOptions) -> str:
    needs = series.settings
    # A series that already installs the project's dependencies shares its environment.
    installs_project = needs.dependencies is not False and any(
        reference.kind == "project" for reference in needs.references.values()
    )
    jinja = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    jinja.filters["toml"] = tomlfile.quote
    template = jinja.from_string(shipped(f"templates/guards/{library}.toml.j2").read_text("utf-8"))
    return template.render(
        vars(options), script=_SCRIPTS[library], installs_project=installs_project
    )


def _check(text: str) -> None:
    try:
        msgspec.convert(tomllib.loads(text), Series)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"series.toml would not be valid with this guard: {error}") from None
