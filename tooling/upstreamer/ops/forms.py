"""Find the pull request template that a description fills in. Nothing is fetched."""

import re

from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.render import description
from upstreamer.adapters.render.description import Subject
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.adapters.store.shipped import shipped
from upstreamer.base import text
from upstreamer.model.conventions import Conventions
from upstreamer.model.errors import InputError, suggest
from upstreamer.ops.context import Context
from upstreamer.ops.trees import open_clone

_FOLDERS = (".github/", "", "docs/")  # in GitHub's order
_NAME = r"pull_request_template(\.md|\.txt)?"


def blank_form(context: Context, conventions: Conventions, subject: Subject) -> str | None:
    """The workspace's own wins over the upstream's, and that over the packaged one."""
    templates, series = context.workspace.templates, subject.series
    for stem in filter(None, [series.upstream_name, conventions.template]):
        if (templates / (name := f"upstreams/{stem}.md.j2")).is_file():
            return description.own_form(templates, name, subject)
    packaged = [path.name.partition(".md")[0] for path in shipped("templates/upstreams").iterdir()]
    if conventions.template not in (None, *packaged):
        raise InputError(
            f"pull_requests.template of {series.upstream_name}: there is no "
            f"templates/upstreams/{conventions.template}.md.j2",
            suggest(str(conventions.template), packaged, "Packaged ones"),
        )
    if theirs := _at_the_pin(context, series):
        return theirs
    if conventions.template is None:
        return None
    return description.own_form(templates, f"upstreams/{conventions.template}.md.j2", subject)


def _at_the_pin(context: Context, series: StoredSeries) -> str | None:
    if (pin := series.settings.pin).file:  # a release has none
        return None
    checkout = Checkout(context.workspace.checkouts / series.name)
    clone = open_clone(context, series.upstream_name, series.upstream)
    for repository in [clone.repository, *[checkout.repository] * checkout.exists]:
        if repository.find_commit(pin.identity):
            return _read(repository, pin.identity)
    return None


def _read(repository: Repository, commit: str) -> str | None:
    entries = repository.entries(commit)
    for folder in _FOLDERS:
        for path, (mode, blob) in entries.items():
            if re.fullmatch(re.escape(folder) + _NAME, path, re.I) and mode.startswith("100"):
                form = repository.blob(blob).decode("utf-8-sig", errors="replace")
                return text.unix_lines(form).strip() or None
    return None
