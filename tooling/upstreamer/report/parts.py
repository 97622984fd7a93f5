"""The parts of a series' entry, from its files and its evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from upstreamer.base.pull_links import parse_pull_link
from upstreamer.describe import facts
from upstreamer.describe.facts import ReadLog, SideFacts, ValidationFacts
from upstreamer.evidence import overrides, rebase_report
from upstreamer.evidence.published import SyncedPull
from upstreamer.evidence.run import SIDES, Hashed, Run, Side
from upstreamer.evidence.verdicts import Judgement, Verdict
from upstreamer.evidence.wording import counted
from upstreamer.redaction.redactor import Redactor
from upstreamer.report import collectives, plots, view
from upstreamer.report.scrub import excerpt
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import Validation

_MOST_LOGS = 16  # of one side
_LOG_LIMITS = (300, 30_000)  # characters in one log
_QUOTE_LIMIT = 4000


def check(
    series: StoredSeries,
    validation: Validation,
    judgement: Judgement | None,
    changed: Sequence[str],
    read_log: ReadLog,
    redactor: Redactor,
    room: int,
) -> view.ValidationView:
    """`room` is how many characters its logs may have together."""
    if judgement is None:
        return view.ValidationView(validation.name, validation.role)
    sides = [judgement.tally(name).side for name in SIDES]
    count = sum(min(len(side.ranks), _MOST_LOGS) for side in sides)
    limit = min(max(room // max(count, 1), _LOG_LIMITS[0]), _LOG_LIMITS[1])

    def read_ends(run: Run, log: Hashed) -> str:  # so that megabytes are not searched for paths
        return excerpt(read_log(run, log), 2 * limit)

    gathered = facts.gather(series, judgement, read_ends, redactor)
    bounded = [_bounded(*pair, limit) for pair in zip(gathered.sides, sides, strict=True)]
    last = judgement.runs[-1]
    disclosed = _disclosed(series, validation, last, gathered)
    figures = zip(judgement.validation.figure, judgement.figures, strict=False)
    return view.ValidationView(
        name=validation.name,
        role=judgement.validation.role,
        facts=replace(gathered, sides=bounded),
        changed=tuple(changed),
        pin=last.inputs.pin.label,
        finished=last.finished,
        seconds=sum(side.seconds for side in sides),
        overrides=redactor.printed(overrides.flags(last.overrides)),
        caveats=tuple(word for word, said in disclosed.items() if word and said),
        disclosures=tuple(sentence for said in disclosed.values() for sentence in said),
        pictures=tuple(map(collectives.picture, sides)),
        plots=tuple(plots.plot(judgement, *pair) for pair in figures),
    )


def _bounded(side_facts: SideFacts, side: Side, limit: int) -> SideFacts:
    blamed = set(side.cause.ranks if side.cause else ())
    kept = sorted(side_facts.logs, key=lambda log: log.rank not in blamed)[:_MOST_LOGS]
    logs = [replace(log, text=excerpt(log.text, limit)) for log in side_facts.logs if log in kept]
    return replace(side_facts, logs=logs, quote=excerpt(side_facts.quote, _QUOTE_LIMIT))


def _disclosed(
    series: StoredSeries, validation: Validation, run: Run, gathered: ValidationFacts
) -> dict[str, list[str]]:
    """All that limits a verdict, by the words that warn of it in the overview."""
    subjects = {patch.diff.sha256: patch.subject for patch in series.setup.values()}
    setup = [subjects.get(patch.sha256, patch.name) for patch in run.inputs.setup if run.pairs]
    otherwise = ["It fails with the patches under other settings"]
    return {
        "fails with other settings": otherwise if gathered.fails_otherwise else [],
        "overrides" if run.overrides else "deviations": [
            f"Deviation: {deviation}" for deviation in gathered.deviations
        ],
        "setup patch": [f"Both sides also had the setup patch: {name}" for name in setup],
        "stand-ins": [f"Stand-in, not the real thing: {text}" for text in validation.stand_ins],
        "": list(_unflagged_disclosures(gathered, ran=bool(run.pairs))),
    }


def _unflagged_disclosures(gathered: ValidationFacts, *, ran: bool) -> Iterator[str]:
    yield from (f"Note: {note}" for note in gathered.notes)
    if ran and gathered.lent_tests:
        yield f"The before side had the patched version of {', '.join(gathered.lent_tests)}"
    listed = {
        "The patches delete or rename": gathered.deleted_tests,
        "Requirements resolved to": gathered.resolved,
        "The ranks inherited": gathered.variables,
    }
    yield from (f"{words} {', '.join(items[:20])}" for words, items in listed.items() if items)
    if gathered.control:
        yield f"As a control, the before side ran again: it {gathered.control}"
    if ran and gathered.validation.role == "proof":
        if declared := gathered.validation.fails_with:
            yield f"The expected failure was declared as: {declared}"
        else:
            yield (
                "No expected failure was declared, so any but a hang or a timeout counts as the bug"
            )


def patches(series: StoredSeries, room: int) -> tuple[view.PatchText, ...]:
    every = [(*named, False) for named in series.patches.items()]
    every += [(*named, True) for named in series.setup.items()]
    texts = []
    for file, patch, is_setup in every:
        marks = [line[:1] for f in patch.diff.files for hunk in f.hunks for line in hunk.lines]
        text = b"".join(
            replace(file_diff, binary=file_diff.binary and b"Binary data, not shown\n").text()
            for file_diff in patch.diff.files
        )
        diff = excerpt(text.decode(errors="backslashreplace"), room // len(every))
        counts = marks.count(b"+"), marks.count(b"-")
        texts.append(view.PatchText(file, patch.subject, is_setup, *counts, diff))
    return tuple(texts)


def nightly(
    checked: rebase_report.RebaseCheck, setbacks: tuple[Verdict, ...], redactor: Redactor
) -> view.RebaseView:
    report = checked.report
    return view.RebaseView(
        outcome=report.outcome,
        onto=report.onto.label,
        checked=checked.checked,
        summary=rebase_report.summary(report),
        details=tuple(redactor.printed(line) for line in rebase_report.details(report)),
        finding=checked.finding,
        reason=checked.reason and redactor.printed(checked.reason),
        setbacks=setbacks,
        is_taken_back=report.taken_back_in is not None,
    )


def pull(series: StoredSeries, synced: SyncedPull | None) -> view.Pull | None:
    if synced:
        details = [
            f"{review.reviewer}: {review.state.replace('-', ' ')}" for review in synced.reviews
        ]
        if failed := [check.name for check in synced.checks if check.state == "failed"]:
            details.append(f"{counted(len(failed), 'check')} failed: {', '.join(failed[:10])}")
        said = (*details, *synced.notes)
        return view.Pull(f"#{synced.number}", synced.url, synced.summary, synced.at, said)
    if not (named := str(series.settings.pull_request or "")):
        return None
    link = parse_pull_link(named)
    return view.Pull(f"#{link.number}" if link else named, named, "state not synced")
