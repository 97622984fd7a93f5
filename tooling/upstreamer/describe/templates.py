"""Jinja2 templates: a workspace's own file wins over the packaged one."""

import shlex
import traceback
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from upstreamer.base import text
from upstreamer.base.errors import InputError, UpstreamerError
from upstreamer.base.text import shortened
from upstreamer.describe import escaping
from upstreamer.workspace.packaged import shipped
from upstreamer.workspace.settings import as_shell


def environment(templates: Path, autoescape: bool = False) -> jinja2.Environment:
    jinja = SandboxedEnvironment(
        loader=jinja2.FunctionLoader(partial(_load, templates)),
        undefined=jinja2.StrictUndefined,
        autoescape=autoescape,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters.update(
        command=as_shell,
        cell=escaping.cell,
        code=escaping.code,
        fenced=escaping.fenced,
        plain=escaping.plain,
        quoted=shlex.quote,
        shortened=shortened,
    )
    return jinja


def rendered(environment: jinja2.Environment, name: str, context: Mapping[str, object]) -> str:
    try:
        return environment.get_template(name).render(context)
    except UpstreamerError:
        raise
    except Exception as error:  # a template is a program, and can raise anything
        raise InputError(f"{_position(error) or name}: the template is broken: {error}") from None


def _load(templates: Path, name: str) -> tuple[str, str, None] | None:
    """`packaged/NAME` always means the packaged file, so that a workspace's own can extend it."""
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
