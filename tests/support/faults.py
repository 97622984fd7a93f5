"""Runs the self-test's faults, and those of `programs/faults.py`, as one validation."""

import msgspec

from support import PROJECT, write
from upstreamer.evidence.run import Cause
from upstreamer.upkeep.selftest import faults
from upstreamer.upkeep.selftest.faults import Fault
from upstreamer.upkeep.selftest.run import PROGRAM

FAULTS = {
    **faults.FAULTS["cpu"],
    "late": Fault("comes after the group's timeout", "hang", "never came to all_reduce"),
    "limited_wait": Fault("sleeps, and is awaited in two places", "hang", "or to"),
    "deaf": Fault("spins, and ignores SIGTERM", "hang", "stalled"),
    "gil": Fault("holds the GIL", "hang", "GIL"),
}
STALLS = ["sleep", "deaf", "gil", "limited_wait"]


def run_faults(ws, names, *options, ranks=4, seed=0, **keys):
    """Each fault's culprit and pair."""
    more = PROJECT / "tests/support/programs/faults.py"
    programs = {"known_faults.py": PROGRAM.read_text(), "faults.py": more.read_text()}
    write(ws.root / "validation/toy", programs)
    env = {"FAULTS": " ".join(names)}
    ws.add_table(script="validation/toy/faults.py", ranks=ranks, env=env, fails_with=".", **keys)
    outcome = ws.run("validate", "--seed", seed, "--repeat", len(names), *options)
    assert outcome.validation["verdict"] == "fixed", outcome.validation
    pairs = ws.records()[-1]["pairs"]
    return {names[pair["seed"] % len(names)]: (pair["seed"] % ranks, pair) for pair in pairs}


def accounts_for_the_others(cause, culprit):
    """Whether each of the other three ranks has one part."""
    finished = [row["rank"] for row in cause["table"] if row["part"] == "finished"]
    return sorted([*cause["waiting"], *cause["collateral"], *finished, culprit]) == [0, 1, 2, 3]


def misjudged(found):
    """The faults, on 4 ranks, whose cause is not as it must be."""
    return {
        name: (culprit, cause)
        for name, (culprit, pair) in found.items()
        for cause in [pair["before"]["cause"]]
        if FAULTS[name].objection(msgspec.convert(cause, Cause), culprit, 4)
        or not accounts_for_the_others(cause, culprit)
    }
