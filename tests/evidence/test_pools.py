from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from upstreamer.evidence.overrides import flags
from upstreamer.evidence.pools import choose_pool
from upstreamer.evidence.run import JOB, Cause, Hardware, Inputs, Pair, Run, Side
from upstreamer.workspace.pin import Pin

NOW = Inputs(
    pin=Pin(commit="0" * 40),
    diffs=(),
    setup=(),
    settings={},
    requirements={},
    imports={},
    files={"helper.py": "new"},
)
PASSED, BROKE_OFF = Side(status="passed"), Side(status="error", cause=Cause(JOB, (), "cancelled"))
# A run that imported nothing records no helper.
NO_HELPER, OLD_HELPER = replace(NOW, files={}), replace(NOW, files={"helper.py": "old"})
OTHER_PIN = replace(NOW, pin=Pin(commit="1" * 40))
KINDS = {
    "plain": {},
    "again": {},
    "renamed": {"validation": "earlier-name"},
    "ranks4": {"overrides": {"ranks": 4}},
    "ranks8": {"overrides": {"ranks": 8}},
    "skipped": {"pairs": (), "skipped": "no device", "inputs": NO_HELPER},
    "cancelled": {"pairs": (Pair(BROKE_OFF, BROKE_OFF),), "inputs": NO_HELPER},
    "old-helper": {"inputs": OLD_HELPER},
    "old-pin": {"inputs": OTHER_PIN},
    "old-pin-real": {"inputs": replace(OTHER_PIN, files=OLD_HELPER.files)},
    "old-pin-skipped": {"pairs": (), "skipped": "no", "inputs": replace(OTHER_PIN, files={})},
    "rebase-here": {"checking": True},
    "rebase-elsewhere": {"checking": True, "inputs": OTHER_PIN},
}


def run(kind):
    moment = datetime(2026, 1, 1, tzinfo=UTC)
    plain = Run(
        format=1,
        id=kind,
        series="toy/fix",
        validation="cpu",
        started=moment,
        finished=moment,
        inputs=NOW,
        hardware=Hardware(system="", cpu="", cores=1),
        pairs=(Pair(PASSED, PASSED),),
    )
    return replace(plain, **KINDS[kind])


@pytest.mark.parametrize(
    ("stored", "just_made", "deciding", "state"),
    [
        ("plain again", None, "plain again", "current"),
        ("renamed plain", None, "renamed plain", "current"),
        ("plain old-helper", None, "plain", "current"),
        ("plain skipped", None, "plain skipped", "current"),
        ("rebase-here", None, "rebase-here", "current"),
        # Overrides
        ("plain ranks4", None, "plain", "current"),
        ("ranks4 ranks8", None, "ranks8", "current"),
        ("plain ranks4", "ranks4", "ranks4", "current"),
        ("ranks4 skipped", "skipped", "ranks4", "current"),
        # Jobs that broke off
        ("plain cancelled", "cancelled", "cancelled", "current"),
        ("plain cancelled", None, "plain", "current"),
        ("cancelled", None, "cancelled", "current"),
        ("old-helper cancelled", None, "old-helper", "stale"),
        # No current run
        ("old-pin old-helper", None, "old-helper", "stale"),
        ("old-helper rebase-elsewhere", None, "old-helper", "stale"),
        ("old-pin-real old-pin-skipped", None, "old-pin-real old-pin-skipped", "stale"),
        ("old-helper", "old-helper", "old-helper", "stale"),
    ],
)
def test_which_runs_decide(stored, just_made, deciding, state):
    pool = choose_pool("cpu", NOW, list(map(run, stored.split())), just_made and run(just_made))
    assert [run.id for run in pool.deciding_runs] == deciding.split()
    assert ("stale" if pool.changed else "current") == state


@pytest.mark.parametrize("stored", ["", "rebase-elsewhere"])
def test_a_validation_that_never_ran_on_its_pin_has_no_pool(stored):
    assert choose_pool("cpu", NOW, list(map(run, stored.split()))) is None


def test_the_other_overrides_are_judged_apart():
    pool = choose_pool("cpu", NOW, list(map(run, ["ranks4", "plain", "cancelled", "ranks8"])))
    others = {flags(other.overrides): other.deciding_runs for other in pool.others}
    assert others == {"--ranks 4": [run("ranks4")], "--ranks 8": [run("ranks8")]}
