"""Jinja2 templates: a workspace's own file wins over the packaged one."""

import traceback
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from upstreamer.adapters.compiled import as_text
from upstreamer.adapters.render import markdown
from upstreamer.adapters.store.shipped import shipped
from upstreamer.base import text
from upstreamer.model.errors import InputError, UpstreamerError


def environment(templates: Path, autoescape: bool = False) -> jinja2.Environment:
    made = SandboxedEnvironment(
        loader=jinja2.FunctionLoader(partial(_load, templates)),
        undefined=jinja2.StrictUndefined,
        autoescape=autoescape,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.filters.update(
        command=as_text,
        cell=markdown.cell,
        code=markdown.code,
        fenced=markdown.fenced,
        plain=markdown.plain,
        shortened=markdown.shortened,
    )
    return made


def rendered(environment: jinja2.Environment, name: str, context: Mapping[str, object]) -> str:
    try:
        return environment.get_template(name).render(context)
    except UpstreamerError:
        raise
    except Exception as error:  # a template is a program, and can raise anything
        raise InputError(f"{_position(error) or name}: the template is broken: {error}") from None


def _load(templates: Path, name: str) -> tuple[str, str, None] | None:
    """`packaged/NAME` is always ours, for extending."""
    plain = name.removeprefix("packaged/")
    jinja2.loaders.split_template_path(name)  # refuses '..'
    for folder in [shipped("templates")] if plain != name else [templates, shipped("templates")]:
        if (path := folder / plain.lstrip("/")).is_file():
            return text.unix_lines(text.read_text(path, str(path))), str(path), None
    return None


def _position(error: Exception) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    inside = [frame for frame in frames if not frame.filename.endswith(".py")]
    return f"{inside[-1].filename}, line {inside[-1].lineno}" if inside else None
