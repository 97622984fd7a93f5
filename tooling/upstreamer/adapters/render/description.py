"""The pull request description, from the author's prose and the facts of each validation."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from upstreamer.adapters.render.facts import ValidationFacts
from upstreamer.adapters.render.redact import without_local_paths
from upstreamer.adapters.render.templates import environment, rendered
from upstreamer.adapters.store.series import StoredSeries, title_and_prose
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
    made = environment(templates)
    context = {
        "title": title,
        "prose": prose,
        "series": series,
        "result": result,
        "validations": validations,
        "sources": sources,
    }
    for limit in _FOLD_LIMITS:
        body = rendered(made, TEMPLATE, {**context, "fold_limit": limit})
        body = without_local_paths(body, places).rstrip("\n") + "\n"
        if len(body) <= BODY_LIMIT:
            break
    return body
