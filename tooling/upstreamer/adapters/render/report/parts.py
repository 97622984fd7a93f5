"""The parts of a series' entry, from its files and its evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from upstreamer.adapters.render import facts
from upstreamer.adapters.render.facts import ReadLog, SideFacts, ValidationFacts
from upstreamer.adapters.render.redact import public
from upstreamer.adapters.render.report import collectives, plots, view
from upstreamer.adapters.render.report.scrub import excerpt
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.model import overrides, rebase
from upstreamer.model.evidence import SIDES, Hashed, Run, Side
from upstreamer.model.publication import Synced
from upstreamer.model.series import Validation
from upstreamer.model.verdicts import Judgement, Verdict
from upstreamer.model.wording import counted

_MOST_LOGS = 16  # of one side
_LOG_LIMITS = (300, 30_000)  # characters in one log
_QUOTE_LIMIT = 4000


def check(
    series: StoredSeries,
    validation: Validation,
    judgement: Judgement | None,
    changed: Sequence[str],
    read_log: ReadLog,
    places: Mapping[str, str],
    room: int,
) -> view.Check:
    """`room` is how many characters its logs may have together."""
    if judgement is None:
        return view.Check(validation.name, validation.role)
    sides = [judgement.tally(name).side for name in SIDES]
    count = sum(min(len(side.ranks), _MOST_LOGS) for side in sides)
    limit = min(max(room // max(count, 1), _LOG_LIMITS[0]), _LOG_LIMITS[1])

    def read_ends(run: Run, log: Hashed) -> str:  # so that megabytes are not searched for paths
        return excerpt(read_log(run, log), 2 * limit)

    needs = series.settings.needs(validation)
    found = facts.gather(judgement, needs, series.upstream.import_path, read_ends, places)
    bounded = [_bounded(*each, limit) for each in zip(found.sides, sides, strict=True)]
    last = judgement.runs[-1]
    disclosed = _disclosed(series, validation, last, found)
    figures = zip(judgement.validation.figure, judgement.figures, strict=False)
    return view.Check(
        name=validation.name,
        role=judgement.validation.role,
        facts=replace(found, sides=bounded),
        changed=tuple(changed),
        pin=last.inputs.pin.label,
        finished=last.finished,
        seconds=sum(side.seconds for side in sides),
        overrides=public(overrides.flags(last.overrides), places),
        caveats=tuple(word for word, said in disclosed.items() if word and said),
        disclosures=tuple(each for said in disclosed.values() for each in said),
        pictures=tuple(map(collectives.picture, sides)),
        plots=tuple(plots.plot(judgement, *each) for each in figures),
    )


def _bounded(found: SideFacts, side: Side, limit: int) -> SideFacts:
    blamed = set(side.cause.ranks if side.cause else ())
    kept = sorted(found.logs, key=lambda log: log.rank not in blamed)[:_MOST_LOGS]
    logs = [replace(log, text=excerpt(log.text, limit)) for log in found.logs if log in kept]
    return replace(found, logs=logs, quote=excerpt(found.quote, _QUOTE_LIMIT))


def _disclosed(
    series: StoredSeries, validation: Validation, run: Run, found: ValidationFacts
) -> dict[str, list[str]]:
    """All that limits a verdict, by the words that warn of it in the overview."""
    subjects = {patch.diff.sha256: patch.subject for patch in series.setup.values()}
    setup = [subjects.get(each.sha256, each.name) for each in run.inputs.setup]
    lent = ", ".join(found.validation.tests_from_patch)
    expected = "No expected failure was declared, so any but a hang counts as the bug"
    if declared := found.validation.fails_with:
        expected = f"The expected failure was declared as: {declared}"
    ran = bool(run.pairs)
    return {
        "fails with other settings": ["It fails with the patches under other settings"]
        * found.fails_otherwise,
        "overrides" if run.overrides else "deviations": [
            f"Deviation: {each}" for each in found.deviations
        ],
        "setup patch": [f"Both sides also had the setup patch: {each}" for each in setup if ran],
        "stand-ins": [f"Stand-in, not the real thing: {each}" for each in validation.stand_ins],
        "": [
            *(f"Note: {each}" for each in found.notes),
            *[f"The before side had the patched version of {lent}"] * bool(ran and lent),
            *[expected] * (ran and found.validation.role == "proof"),
        ],
    }


def patches(series: StoredSeries, room: int) -> tuple[view.PatchText, ...]:
    every = [(*each, False) for each in series.patches.items()]
    every += [(*each, True) for each in series.setup.items()]
    found = []
    for file, patch, is_setup in every:
        marks = [line[:1] for f in patch.diff.files for hunk in f.hunks for line in hunk.lines]
        text = b"".join(
            replace(each, binary=each.binary and b"Binary data, not shown\n").text()
            for each in patch.diff.files
        )
        diff = excerpt(text.decode(errors="backslashreplace"), room // len(every))
        counts = marks.count(b"+"), marks.count(b"-")
        found.append(view.PatchText(file, patch.subject, is_setup, *counts, diff))
    return tuple(found)


def nightly(
    checked: rebase.Check, setbacks: tuple[Verdict, ...], places: Mapping[str, str]
) -> view.Nightly:
    report = checked.report
    return view.Nightly(
        outcome=report.outcome,
        onto=report.onto.label,
        checked=checked.checked,
        summary=rebase.summary(report),
        details=tuple(public(each, places) for each in rebase.details(report)),
        finding=checked.finding,
        reason=checked.reason and public(checked.reason, places),
        setbacks=setbacks,
    )


def pull(series: StoredSeries, synced: Synced | None) -> view.Pull | None:
    if synced:
        details = [f"{each.reviewer}: {each.state.replace('-', ' ')}" for each in synced.reviews]
        if failed := [each.name for each in synced.checks if each.state == "failed"]:
            details.append(f"{counted(len(failed), 'check')} failed: {', '.join(failed[:10])}")
        said = (*details, *synced.notes)
        return view.Pull(f"#{synced.number}", synced.url, synced.summary, synced.at, said)
    if not (named := str(series.settings.pull_request or "")):
        return None
    number = named.rstrip("/").rpartition("/")[2]
    return view.Pull(f"#{number}" if number.isdigit() else named, named, "state not synced")
