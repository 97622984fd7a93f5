"""A proof's failure must come from the missing patches, and not from having run first."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import GLOO, blamed, write
from upstreamer.harness.shared.patterns import TracebackFilter
from upstreamer.harness.supervisor.output import Search

pytestmark = pytest.mark.slow


def counting(tmp_path):
    """Code that sets SIDE to how many sides have run before this one."""
    counter = tmp_path / "sides"
    counter.touch()
    return f"SIDE = os.path.getsize({str(counter)!r})\nopen({str(counter)!r}, 'a').write('x')\n"


def test_a_control_confirms_the_failure_and_is_shown(ws):
    validation = ws.validate(fails_with="the bug").validation
    control = validation["control"]
    assert (validation["verdict"], control["status"]) == ("fixed", "failed")
    assert control["seed"] == validation["before"]["seed"]
    assert "the bug" in Path(control["logs"][0]).read_text()
    assert (validation["before"]["failed"], validation["before"]["total"]) == (1, 1)
    assert "it then ran once more without this change: it fails" in ws.description()


def test_a_failure_of_the_first_side_alone_is_no_fix_until_repeats_outweigh_it(ws, tmp_path):
    body = counting(tmp_path) + "assert toy.FIXED or SIDE == 2, 'the bug'"
    validation = ws.validate(body, ranks=1, fails_with="the bug").validation
    assert (validation["verdict"], validation["control"]["status"]) == ("inconclusive", "passed")
    assert "as a control, it passed" in validation["reason"]
    assert (validation["before"]["failed"], validation["before"]["total"]) == (1, 2)

    validation = ws.ok("validate", "--repeat", 5).validation
    assert (validation["before"]["failed"], validation["before"]["total"]) == (6, 7)
    assert [pair["control"] for pair in ws.records()[-1]["pairs"]] == [None] * 5


@pytest.mark.parametrize(
    ("keys", "second"), [({"fails_with": "the bug"}, "ValueError('other')"), ({}, "OSError()")]
)
def test_a_control_that_fails_in_another_way_is_inconclusive(ws, tmp_path, keys, second):
    body = (
        counting(tmp_path) + f"if not toy.FIXED: raise {second} if SIDE else ValueError('the bug')"
    )
    validation = ws.validate(body, ranks=1, **keys).validation
    assert validation["verdict"] == "inconclusive"
    assert f"failed in another way: {second.partition('(')[0]}" in validation["reason"]


def test_no_control_runs_where_it_could_change_nothing(ws):
    ws.add_validation("pass", name="passes", ranks=1)
    ws.add_validation("assert False", name="fails", ranks=1)
    ws.add_validation(name="guard", role="guard", ranks=1)
    assert [row["control"] for row in ws.run("validate").row["validations"]] == [None] * 3


@pytest.mark.parametrize("launcher", ["fork", "torchrun"])
def test_each_side_has_a_temporary_folder_of_its_own_which_is_removed(ws, launcher):
    body = """
        print(folder := tempfile.gettempdir())
        os.mkdir(os.path.join(folder, "checkpoint"))
        assert toy.FIXED, "the bug"
    """
    keys = {"ranks": 1, "fails_with": "the bug", "launcher": launcher}
    validation = ws.validate(body, prelude="import tempfile, toy", **keys).validation
    assert validation["verdict"] == "fixed"
    logs = (Path(validation[side]["logs"][0]) for side in ("before", "after", "control"))
    folders = {log.read_text().splitlines()[0] for log in logs}
    assert len(folders) == 3
    assert not any(os.path.exists(os.path.dirname(folder)) for folder in folders)


def test_a_side_that_is_only_slow_is_a_timeout_and_no_hang(ws):
    body = """
        while not toy.FIXED:
            dist.all_reduce(torch.ones(1))
            time.sleep(0.05)
    """
    validation = ws.validate(body, prelude=GLOO, timeout=5, fails_with="hang").validation
    kind, _, message = blamed(validation["before"])
    assert (kind, message) == ("timeout", "timeout after 5 s, while still making progress")
    assert validation["verdict"] == "inconclusive"
    assert "runs out of time" in ws.description()


FAILS_OTHERWISE = "import toy\ndef test_mean():\n    assert toy.missing(), 'wrong mean'\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import test_it; test_it.test_mean()"],
        ["-m", "pytest", "--tb=long"],
        ["-m", "pytest", "--tb=short"],
        ["-m", "pytest", "--tb=native"],
        ["-c", "import rich.traceback as t, test_it; t.install(); test_it.test_mean()"],
    ],
)
@pytest.mark.parametrize("prefix", ["", "[rank1]: "])
def test_fails_with_passes_over_quoted_source_and_finds_the_error(tmp_path, arguments, prefix):
    write(tmp_path, {"toy.py": "", "test_it.py": FAILS_OTHERWISE})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    output = subprocess.run([sys.executable, *arguments], cwd=tmp_path, text=True, **pipes).stdout
    assert "wrong mean" in output
    text = "".join(prefix + line for line in output.splitlines(True))
    for pattern, is_found in (("wrong mean", False), ("has no attribute 'missing'", True)):
        search = Search({}, pattern, 1)
        for start in range(0, len(text), 7):
            search.add(text[start : start + 7].encode())
        search.close()
        assert (search.matched is not None) == is_found, text


def test_source_is_known_where_two_tracebacks_are_interleaved(tmp_path):
    write(tmp_path, {"it.py": FAILS_OTHERWISE})
    heading = f'  File "{tmp_path}/it.py", line 3, in test_mean\n'
    source = "    assert toy.missing(), 'wrong mean'\n"
    text = heading + heading + source + "AttributeError: x\n" + source
    assert TracebackFilter(reads_files=True).without_frames(text) == "AttributeError: x\n"


SLOW, TEXT = r"(\w+ ?)+ mismatch", "the gradient of the router weight differs by far too much!"


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"script": "validation/it.py", "fails_with": SLOW}, "fails_with"),
        ({"command": ["python", "validation/it.py"], "fails_with": SLOW}, "fails_with"),
        ({"script": "validation/it.py", "figure": [{"name": "loss", "pattern": SLOW}]}, "loss"),
    ],
)
def test_a_pattern_that_never_ends_is_named_and_the_run_is_kept(ws, keys, named):
    write(ws.root, {"validation/it.py": f"import toy\nassert toy.FIXED, {TEXT!r}\n"})
    ws.add_table(ranks=1, **keys)
    assert f"{named} takes too long" in ws.run("validate").validation["reason"]
    assert ws.ok("status").validation["verdict"] == "inconclusive"
