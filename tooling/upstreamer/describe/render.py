"""From the templates' variables to Markdown, in the upstream's own form if it has one."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from upstreamer.base.errors import InputError, suggest
from upstreamer.base.text import unix_lines
from upstreamer.describe import form
from upstreamer.describe.reproduce import Reproduction
from upstreamer.describe.templates import environment, rendered
from upstreamer.describe.variables import TemplateVariables
from upstreamer.git.checkout import Checkout
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.redaction.redactor import Redactor
from upstreamer.upstream.trees import open_clone
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.packaged import shipped

BODY_LIMIT = 65_536  # GitHub's
_TEMPLATE = "description.md.j2"
_FOLD_LIMITS = (12_000, 6000, 3000, 1500, 600, 200, 0)  # characters in each folded log
_AI = re.compile(r"(?<![\w/-])(AI|LLM)(?![\w/])")  # not the one in `Lightning-AI/`
_FORM_FOLDERS = (".github/", "", "docs/")  # in the order in which GitHub looks


def render(
    templates: Path,
    variables: TemplateVariables,
    blank_form: str | None,
    ticked: Collection[str],
    redactor: Redactor,
    reproductions: Sequence[Reproduction],
    room: int,
) -> str:
    """The text that fits in `room` characters. Logs give way first, and then `reproductions`."""
    # The template calls `part(NAME)` where the text for each section of a form begins.
    jinja, divider = environment(templates), f"\0{secrets.token_hex(8)}\0"
    given = {**vars(variables), "part": lambda name: f"{divider}{name}\n"}
    fitting = [one for one in reproductions if len(one.text) < room]
    for reproduction, limit in product([*fitting, None], _FOLD_LIMITS):
        chosen = {"reproduction": reproduction, "fold_limit": limit}
        lead, *pieces = rendered(jinja, _TEMPLATE, {**given, **chosen}).split(divider)
        named = [piece.partition("\n")[::2] for piece in pieces]
        if blank_form is None or not named:  # a workspace's own template may mark no parts
            body = lead + "".join(text for _, text in named)
        else:
            parts = defaultdict(str, lead=lead)
            for name, text in named:
                parts[name if name in form.PARTS else "description"] += text
            body = form.fill(blank_form, parts, ticked, partial(_runs_on, variables))
        # The reproduction is clean already, and a diff that lost a path would not apply.
        script = reproduction.text if reproduction else divider
        body = script.join(map(redactor.written, body.split(script))).rstrip("\n") + "\n"
        if len(body) <= room:
            break
    return body


def states_ai_help(templates: Path, variables: TemplateVariables) -> bool:
    """Whether the text says if a model helped. A workspace's template may leave that out."""
    if variables.series.settings.ai_assisted is None and not variables.ai_trailers:
        return False
    given = {**vars(variables), "part": lambda name: "", "fold_limit": 0, "reproduction": None}
    text = rendered(environment(templates), _TEMPLATE, given)
    return bool(_AI.search(text)) or any(trailer in text for trailer in variables.ai_trailers)


def find_form(context: Context, configured: str | None, variables: TemplateVariables) -> str | None:
    """The blank form: the workspace's own, else the one at the pin, else the `configured` one."""
    templates, upstream = context.workspace.templates, variables.series.upstream_name
    names = [f"upstreams/{stem}.md.j2" for stem in (upstream, configured) if stem]
    if own := [name for name in names if (templates / name).is_file()]:
        return rendered(environment(templates), own[0], vars(variables))
    packaged = [path.name.partition(".md")[0] for path in shipped("templates/upstreams").iterdir()]
    if configured and configured not in packaged:
        raise InputError(
            f"pull_requests.template of {upstream}: there is no templates/{names[-1]}",
            suggest(configured, packaged, "Packaged ones"),
        )
    at_pin = _form_at_pin(context, variables.series)
    return at_pin or (configured and rendered(environment(templates), names[-1], vars(variables)))


def _form_at_pin(context: Context, series: StoredSeries) -> str | None:
    """Read from the cached clone or the checkout, and never fetched. A release has no form."""
    if (pin := series.settings.pin.commit) is None:
        return None
    checkout = Checkout(context.workspace.checkouts / series.name)
    repository = open_clone(context, series.upstream_name, series.upstream).repository
    if not repository.find_commit(pin):
        if not (checkout.exists and checkout.repository.find_commit(pin)):
            return None
        repository = checkout.repository
    entries = repository.entries(pin)
    for folder in _FORM_FOLDERS:
        name = re.compile(rf"{re.escape(folder)}pull_request_template(\.md|\.txt)?", re.I)
        for path, entry in entries.items():
            if name.fullmatch(path) and entry.mode.startswith("100"):
                return (
                    unix_lines(repository.content(entry).decode("utf-8-sig", "replace")).strip()
                    or None
                )
    return None


def _runs_on(variables: TemplateVariables, device: str) -> str:
    lines = []
    for facts in variables.validations:
        if facts.validation.device == device and facts.ran_on:
            before, after = (side.outcome for side in facts.sides)
            where = (
                f"{facts.ran_on}, with stand-ins" if facts.validation.stand_ins else facts.ran_on
            )
            lines.append(f"$ {facts.command}")
            lines.append(f"# {where}. Without this change: {before}. With it: {after}.")
    return "\n".join(lines) or f"Nothing was run on {DEVICES[device].hardware}."
