"""The pull request description, from the author's prose and the facts of each validation."""

import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from upstreamer.adapters.compiled import as_text
from upstreamer.adapters.render import markdown
from upstreamer.adapters.render.facts import ValidationFacts
from upstreamer.adapters.render.redact import without_local_paths
from upstreamer.adapters.store.series import StoredSeries, title_and_prose
from upstreamer.adapters.store.shipped import shipped
from upstreamer.base import text
from upstreamer.model.errors import InputError
from upstreamer.model.verdicts import Result

TEMPLATE = "description.md.j2"
BODY_LIMIT = 65_536  # GitHub's
_FOLD_LIMITS = (12_000, 6000, 3000, 1500, 600, 200, 0)  # characters in each folded log or script


def render(
    templates: Path,
    series: StoredSeries,
    prose: str,
    result: Result,
    validations: Sequence[ValidationFacts],
    sources: Mapping[str, str],
    places: Mapping[str, str],
) -> str:
    title, prose = title_and_prose(series, prose)
    environment = SandboxedEnvironment(
        loader=jinja2.FunctionLoader(partial(_load, templates)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        command=as_text,
        cell=markdown.cell,
        code=markdown.code,
        fenced=markdown.fenced,
        shortened=markdown.shortened,
    )
    context = {
        "title": title,
        "prose": prose,
        "series": series,
        "result": result,
        "validations": validations,
        "sources": sources,
    }
    for limit in _FOLD_LIMITS:
        try:
            body = environment.get_template(TEMPLATE).render(context, fold_limit=limit)
        except Exception as error:  # a template is a program, and can raise anything
            raise InputError(f"{_position(error)}: the template is broken: {error}") from None
        body = without_local_paths(body, places).rstrip("\n") + "\n"
        if len(body) <= BODY_LIMIT:
            break
    return body


def _load(templates: Path, name: str) -> tuple[str, str, None] | None:
    """The workspace's file if it has one. `packaged/NAME` is always ours, for extending."""
    plain = name.removeprefix("packaged/")
    jinja2.loaders.split_template_path(name)  # refuses '..'
    for folder in [shipped("templates")] if plain != name else [templates, shipped("templates")]:
        if (path := folder / plain.lstrip("/")).is_file():
            return text.unix_lines(text.read_text(path, str(path))), str(path), None
    return None


def _position(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    inside = [frame for frame in frames if not frame.filename.endswith(".py")]
    return f"{inside[-1].filename}, line {inside[-1].lineno}" if inside else TEMPLATE
