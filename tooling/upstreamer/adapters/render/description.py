"""The pull request description, from the author's prose and the facts of each validation."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from upstreamer.adapters.render import form
from upstreamer.adapters.render.facts import ValidationFacts
from upstreamer.adapters.render.redact import without_local_paths
from upstreamer.adapters.render.templates import environment, rendered
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.model.revisions import Change
from upstreamer.model.verdicts import Result

TEMPLATE = "description.md.j2"
BODY_LIMIT = 65_536  # GitHub's
_FOLD_LIMITS = (12_000, 6000, 3000, 1500, 600, 200, 0)  # characters in each folded log or script
_AI = re.compile(r"(?<![\w/-])(AI|LLM)(?![\w/])")  # not the one in `Lightning-AI/`
_DEVICES = {"cpu": "CPU", "cuda": "a GPU", "neuron": "Neuron hardware"}


@dataclass(frozen=True)
class Neighbour:
    """A series of the same stack."""

    name: str
    title: str
    pull_request: str | None
    place: str  # below, this or above
    state: str = "active"
    ai_assisted: bool = False


@dataclass(frozen=True)
class Subject:
    """The templates' variables."""

    title: str
    prose: str
    series: StoredSeries
    result: Result
    validations: Sequence[ValidationFacts]
    sources: Mapping[str, str]
    stack: Sequence[Neighbour]
    changes: Sequence[Change]
    ai_trailers: Sequence[str]


def own_form(templates: Path, name: str, subject: Subject) -> str:
    return rendered(environment(templates), name, vars(subject))


def states_ai_help(templates: Path, subject: Subject) -> bool:
    """Whether the text says if a model helped. A workspace's template may have left that out."""
    if subject.series.settings.ai_assisted is None and not subject.ai_trailers:
        return False
    variables = {**vars(subject), "part": lambda name: "", "fold_limit": 0}
    text = rendered(environment(templates), TEMPLATE, variables)
    return bool(_AI.search(text)) or any(each in text for each in subject.ai_trailers)


def render(
    templates: Path,
    subject: Subject,
    blank: str | None,
    ticked: Collection[str],
    places: Mapping[str, str],
    room: int = BODY_LIMIT,
) -> str:
    """`blank` is the upstream's template. Logs are shortened until the text fits in `room`."""
    made, mark = environment(templates), f"\0{secrets.token_hex(8)}\0"
    variables = {**vars(subject), "part": lambda name: f"{mark}{name}\n"}
    for limit in _FOLD_LIMITS:
        lead, *rest = rendered(made, TEMPLATE, {**variables, "fold_limit": limit}).split(mark)
        named = [each.partition("\n")[::2] for each in rest]
        if blank is None or not named:  # a workspace's own template may mark no parts
            body = lead + "".join(text for _, text in named)
        else:
            parts = defaultdict(str, lead=lead)
            for name, text in named:
                parts[name if name in form.PARTS else "description"] += text
            body = form.fill(blank, parts, ticked, partial(_ran, subject.validations))
        body = without_local_paths(body, places).rstrip("\n") + "\n"
        if len(body) <= room:
            break
    return body


def _ran(validations: Sequence[ValidationFacts], device: str) -> str:
    lines = []
    for each in validations:
        if each.validation.device == device and each.ran_on:
            before, after = (side.summary for side in each.sides)
            simulated = ", with stand-ins" * bool(each.validation.stand_ins)
            lines += [
                f"$ {each.command}",
                f"# {each.ran_on}{simulated}: {each.verdict}; before: {before}; after: {after}",
            ]
    return "\n".join(lines) or f"Nothing was run on {_DEVICES[device]}."
