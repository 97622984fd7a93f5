"""How many real fixes `prove` gets right, with no setting written by hand.

Each line of LIST has a commit of CLONE, its kind, and optionally names of tests that it adds:

bug            its tests fail before and pass after: `proven`
new-name       they use something that it adds: `unproven`, and a validation `new` holds
passes-before  they pass before too: `unproven`, and a guard holds
skips          they need a GPU: `unproven`, with a `cuda` validation, on a machine that has none
no-test        it has none: `unproven`, a guard holds, and there is a starter script

Where tests are named, one of them must be in the validation that decides.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

# For each kind: the result, and the fields of a validation that must be there.
EXPECTED = {
    "bug": ("proven", {"role": "proof", "verdict": "fixed"}),
    "new-name": ("unproven", {"role": "new", "verdict": "holds"}),
    "passes-before": ("unproven", {"role": "guard", "verdict": "holds"}),
    "skips": ("unproven", {"device": "cuda", "verdict": "skipped"}),
    "no-test": ("unproven", {"role": "guard", "verdict": "holds"}),
}


def prove(workspace, series, clone, commit, more):
    command = [sys.executable, "-m", "upstreamer", "-C", workspace, "--json", "prove", series]
    command += ["--from", clone, "--range", f"{commit}^..{commit}", *more]
    with (workspace / f"{series.replace('/', '-')}.log").open("w") as log:
        printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=log, text=True).stdout
        log.write(printed)
    document = json.loads(printed)
    return document["series"][0] if document["series"] else document


def what_is_wrong(row, kind, tests, settings):
    if "error" in row:
        return row["error"]["message"]
    result, fields = EXPECTED[kind]
    if row["result"] != result:
        return f"the result is {row['result']}"
    deciding = [each for each in row["validations"] if fields.items() <= each.items()]
    if not deciding:
        return f"no validation has {fields}"
    if kind == "no-test" and not row["starter"]:
        return "there is no starter script"
    tables = {table["name"]: table for table in tomllib.loads(settings.read_text())["validation"]}
    names = [test["name"] for each in deciding for test in each["tests"]]
    names += [name for each in deciding for name in tables[each["name"]].get("pytest", [])]
    if tests and not any(f"::{test}" in name for test in tests for name in names):
        return "the validation has none of the named tests"
    return None


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clone", type=Path, metavar="CLONE")
    parser.add_argument("list", type=Path, metavar="LIST")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the workspace here")
    options, for_prove = parser.parse_known_args()
    lines = (line.partition("#")[0].split() for line in options.list.read_text().splitlines())
    fixes = [words for words in lines if words]
    if unknown := [words[0] for words in fixes if words[1:2] == [] or words[1] not in EXPECTED]:
        parser.error(f"{unknown[0]} needs one of the kinds {', '.join(EXPECTED)}")

    right = falsely_fixed = 0
    with tempfile.TemporaryDirectory() as temporary:
        workspace = options.keep or Path(temporary)
        workspace.mkdir(parents=True, exist_ok=True)
        for commit, kind, *tests in fixes:
            series = f"{options.clone.resolve().name}/{re.sub(r'[^a-z0-9]', '-', commit[:12])}"
            started = time.monotonic()
            row = prove(workspace, series, options.clone, commit, for_prove)
            wrong = what_is_wrong(row, kind, tests, workspace / "patches" / series / "series.toml")
            verdicts = {each["name"]: each["verdict"] for each in row.get("validations", [])}
            right += wrong is None
            falsely_fixed += kind != "bug" and "fixed" in verdicts.values()
            listed = ", ".join(f"{name} {verdict}" for name, verdict in verdicts.items())
            seconds = time.monotonic() - started
            print(
                f"{commit[:12]} {kind:13} {seconds:4.0f} s  {wrong or 'right'}: {listed}",
                flush=True,
            )
    print(f"{right} of {len(fixes)} right; {falsely_fixed} called fixed that are no bug")


if __name__ == "__main__":
    main()
