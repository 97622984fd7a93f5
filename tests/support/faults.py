"""Runs `programs/faults.py`: many faults for one import of torch."""

from support import PROJECT, write

# What each must give on 4 ranks: the kind, and a text in the message or the detail.
FAULTS = {
    "exception": ("exception", "ValueError: the bug"),
    "segfault": ("signal", "killed by SIGSEGV"),
    "early_exit": ("early-exit", "early exit with code 0"),
    "peers_exit": ("early-exit", "early exit with code 0"),
    "peers_assert": ("signal", "killed by SIGSEGV"),
    "skipped": ("hang", "different collectives"),
    "idle_pool": ("hang", "different collectives"),
    "future": ("hang", "different collectives"),
    "dead_thread": ("hang", "after a thread died of ZeroDivisionError"),
    "went_past": ("hang", "went past"),
    "splits": ("mismatch", "sends 12 elements to rank"),
    "order": ("hang", "they wait for each other"),
    "smaller": ("mismatch", "Float[32]"),
    "larger": ("mismatch", "Float[128]"),
    "dtype": ("mismatch", "tensors of different types"),
    "missing_send": ("hang", "fewer sends"),
    "caught": ("exception", "ValueError: the bug"),
    "swallowed": ("exit", "had caught ValueError: the bug"),
    "cleanup": ("hang", "while handling ValueError: the bug"),
    "skipped_group": ("hang", "the making of group 1"),
    "extra": ("mismatch", "most ranks never made"),
    "backward": ("hang", "different collectives"),
    "late": ("hang", "never came to all_reduce"),
    "limited_wait": ("hang", "or to"),
    "sleep": ("hang", "stalled"),
    "deaf": ("hang", "stalled"),
    "gil": ("hang", "GIL"),
}
STALLS = ["sleep", "deaf", "gil", "limited_wait"]


def run_faults(ws, names, *options, ranks=4, seed=0, **keys):
    """Each fault's culprit and pair."""
    write(
        ws.root,
        {"validation/toy/faults.py": (PROJECT / "tests/support/programs/faults.py").read_text()},
    )
    env = {"FAULTS": " ".join(names)}
    ws.add_table(script="validation/toy/faults.py", ranks=ranks, env=env, fails_with=".", **keys)
    outcome = ws.run("validate", "--seed", seed, "--repeat", len(names), *options)
    assert outcome.validation["verdict"] == "fixed", outcome.validation
    pairs = ws.records()[-1]["pairs"]
    return {names[pair["seed"] % len(names)]: (pair["seed"] % ranks, pair) for pair in pairs}


def misjudged(found):
    """The faults whose cause is not as it must be."""
    wrong = {}
    for name, (culprit, pair) in found.items():
        cause, (kind, text) = pair["before"]["cause"], FAULTS[name]
        finished = [each["rank"] for each in cause["table"] if each["part"] == "finished"]
        others = sorted([*cause["waiting"], *cause["collateral"], *finished])
        if (
            (cause["kind"], cause["ranks"], cause["undecided"]) != (kind, [culprit], False)
            or text not in cause["message"] + cause["detail"]
            or others != [rank for rank in range(4) if rank != culprit]
        ):
            wrong[name] = culprit, cause
    return wrong
