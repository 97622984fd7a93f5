"""What the report says, in each of its formats."""

import hashlib
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

from support import lib, replace, snapshot, write
from support import recorded as runs
from support.reporting import MARKUP, Report, add_run, copy_series, cpu_run, eventful, sync
from upstreamer.evidence import rebase_report, rebases
from upstreamer.evidence.published import CheckRun, Review
from upstreamer.report import pages
from upstreamer.workspace import load, paths


@pytest.fixture
def old(tmp_path):
    """`cpu` is fixed, with a setup patch, and `gpu` is skipped."""
    return runs.with_runs(tmp_path / "recorded")


def fail_after(run, folder):
    run["pairs"][0]["after"] = {**run["pairs"][0]["before"], "tree": "0" * 40}


@pytest.mark.slow
def test_it_shows_a_real_hang_with_nothing_local_and_all_text_stays_text(
    started, upstream, tmp_path
):
    eventful(started, upstream)
    report = Report(started)
    page = report.page
    assert report.path == started.root / ".upstreamer/rendered/report.html"
    assert report.outcome.row == {
        "name": "toy/fix",
        "standing": "proven",
        "result": "proven",
        "stale": False,
        "next": "upstreamer status toy/fix --sync",
        "next_reason": "its pull request waits for upstream",
    }
    assert report.cases() == {"gpu": "skipped", "cpu": "pass", "(rebase check)": "pass"}
    assert [report.junit.get(key) for key in ("tests", "failures", "skipped")] == ["3", "0", "1"]
    for text in (MARKUP, "3 ranks on CPU (gloo)", "needs 2 CUDA devices", "hang: deadlock"):
        assert report.everywhere(text)
    assert "At fault: rank 2. Left waiting: ranks 0, 1." in page.text
    assert "rank 2: barrier , unfinished" in page.text
    assert "rank 0: all_reduce Float[4], unfinished" in page.text
    drawn = [found["aria-label"] for tag, found in page.elements if tag == "svg"]
    assert drawn == ["The last collectives of each rank", "loss, before and after"]
    assert f"- return total + return total / size +# {MARKUP}" in page.text
    assert [page.text.count(f"rank {rank} runs toy/__init__.py") for rank in range(3)] == [2] * 3
    for parsed in (page, report.summary):
        assert not parsed.tags & {"script", "img"}
        assert parsed.links <= {"#top", "#toy/fix", "https://forge.example/org/toy/pull/7"}
    for text in report.texts:
        assert tmp_path.name not in text
        assert not re.search(r"""[\s"']/\w+/""", text)


def test_stale_evidence_looks_current_in_no_format(old):
    assert Report(old).looks_good
    replace(old.root / "validation/toy/helper.py", "2", "2  # edited")
    report = Report(old)
    assert not report.looks_good
    assert (report.outcome.row["standing"], report.outcome.row["result"]) == ("stale", None)
    assert report.cases() == {"cpu": "failure", "gpu": "skipped"}
    assert report.everywhere("was fixed, but the helper validation/toy/helper.py changed")
    assert "stale, was fixed" in report.page.text.partition("earlier runs")[2]
    assert not any("proven" in text for text in report.texts)


def test_what_did_not_run_is_no_pass(old):
    shutil.rmtree(cpu_run(old))
    report = Report(old)
    assert not report.looks_good
    assert report.outcome.row["standing"] == "not validated"
    assert report.cases() == {"cpu": "skipped", "gpu": "skipped"}

    old.toml.write_text(old.toml.read_text().partition("[[validation]]")[0])
    report = Report(old)
    assert not report.looks_good
    assert report.cases() == {"(series)": "skipped"}
    assert "stale, was skipped" in report.page.text


def test_a_guard_alone_does_not_make_a_suite_of_passes(old):
    def as_guard(run, _folder):
        run["inputs"]["settings"]["role"] = "guard"
        run["pairs"][0]["before"] = run["pairs"][0]["after"]

    add_run(old, 1, as_guard)
    old.toml.write_text(old.toml.read_text().rpartition("[[validation]]")[0] + 'role = "guard"\n')
    report = Report(old)
    assert report.outcome.row["standing"] == "unproven"
    assert report.cases() == {"cpu": "pass", "(series)": "skipped"}


def test_a_green_run_erases_no_failure_and_neither_does_a_stale_neighbour(old):
    add_run(old, 1, fail_after)
    for number in range(2, 25):
        add_run(old, number)
    replace(old.root / "validation/toy/gpu.py", "pass", "print()")
    report = Report(old)
    assert not report.looks_good
    assert report.outcome.row["standing"] == "failed"
    assert report.everywhere("fails in 1 of 25 runs")
    assert "earlier runs: the last 20 of 26" in report.page.text
    assert "--- after, rank 1, exit code 1" in report.texts[2]


def test_setup_patches_stand_ins_and_overrides_are_disclosed(old):
    def with_three_ranks(run, _folder):
        run.update(overrides={"ranks": 3}, deviations=["ran with --ranks 3"])

    def failing_with_four(run, folder):
        run.update(overrides={"ranks": 4})
        fail_after(run, folder)

    add_run(old, 1, failing_with_four)
    add_run(old, 2, with_three_ranks)
    shutil.rmtree(cpu_run(old))
    replace(old.toml, "stall = 30", 'stall = 30\nstand_ins = ["a mock stream"]')
    report = Report(old)
    assert report.cases() == {"cpu [--ranks 3]": "pass", "gpu": "skipped"}
    for text in (
        "Deviation: ran with --ranks 3",
        "setup patch: Get ready",
        "Stand-in, not the real thing: a mock stream",
        "with --ranks 4, the verdict is still-failing",
    ):
        assert report.everywhere(text)
    for parsed in (report.page, report.summary):
        table = parsed.source.partition("</table>")[0]
        for word in ("fails with other settings", "overrides", "setup patch", "stand-ins"):
            assert word in table


def test_a_series_that_cannot_be_read_has_an_error_row_and_stops_no_other(old, tmp_path):
    broken = ["toy/log", "toy/record", "toy/toml"]
    for name in broken:
        copy_series(old, name)
    write(cpu_run(old, "toy/log"), {"before/rank-0.log": "all is well"})
    write(cpu_run(old, "toy/record"), {"run.json": "{"})
    write(old.root, {"patches/toy/toml/series.toml": f"state = {MARKUP}"})
    report = Report(old, "toy", code=2)
    kinds = [report.outcome.rows[name]["error"]["kind"] for name in broken]
    assert kinds == ["integrity", "integrity", "input"]
    assert [report.cases(name) for name in broken] == [{"(series)": "error"}] * 3
    assert [suite.get("name") for suite in report.junit][-1] == "toy/fix"
    assert report.cases()["cpu"] == "pass"
    assert report.everywhere("it is not the log that the run recorded")
    assert "img" not in report.page.tags | report.summary.tags
    assert not any(tmp_path.name in each for each in report.sources)


def test_the_nightly_and_the_pull_request_are_shown_until_the_series_changes(one, up):
    one.set(pull_request="https://forge.example/org/toy/pull/7")
    assert "#7 state not synced" in Report(one).summary.text
    assert one.ok("rebase", "--check").row["outcome"] == "clean"
    store = paths.Workspace(one.root)
    stored = load.load_series(store, "toy/fix")
    clean = rebases.last_check(store, stored).report
    rebases.record_check(store, stored, clean, "no-longer-fixes", "the patches no longer fix it")
    report = Report(one)
    assert not report.looks_good
    assert report.everywhere("the patches no longer fix it")

    up.commit(lib(second="other(value)"), "Rewrite it")
    assert one.run("rebase", "--check").code == 3
    said = {"reviews": (Review("reviewer", "approved"),), "checks": (CheckRun("lint", "failed"),)}
    sync(one, at=datetime.now(UTC) - timedelta(days=9), url="javascript:alert(1)", **said)
    report = Report(one)
    assert report.cases()["(rebase check)"] == "failure"
    assert report.everywhere("conflicts in toy/lib.py")
    assert report.everywhere("Rewrite it")
    for parsed in (report.page, report.summary):
        assert "#7 open; 1 approved; checks: 1 failed" in parsed.text
        assert "9 days old" in parsed.text
        assert parsed.links <= {"#top", "#toy/fix"}

    replace(next(one.series.glob("*.patch")), "fixed(", "mended(")
    report = Report(one)
    assert "not checked" in report.page.text
    assert not any("conflict" in text for text in report.texts)


def test_the_state_of_one_pull_request_is_not_shown_for_its_successor(old):
    sync(old, state="merged")
    old.set(pull_request="https://forge.example/org/toy/pull/7")
    assert "#7 merged" in Report(old).summary.text
    replace(old.toml, "pull/7", "pull/70")
    assert "#70 state not synced" in Report(old).summary.text
    assert old.ok("status").row["pull_request"] is None


def test_junit_has_the_logs_of_a_side_that_does_not_count(old):
    add_run(old, 1, lambda run, _: run["pairs"][0]["before"].update(status="error"))
    shutil.rmtree(cpu_run(old))
    assert "--- before, rank 1, exit code 1" in Report(old).texts[2]


def checked(ws, outcome, finding):
    """Record a `rebase --check --validate` onto another commit."""
    stored = load.load_series(store := paths.Workspace(ws.root), "toy/fix")
    onto = structs.replace(stored.settings.pin, commit="1" * 40)
    report = rebase_report.RebaseReport(pin=stored.settings.pin, onto=onto, outcome=outcome)
    rebases.record_check(store, stored, report, finding, "the finding")


@pytest.mark.parametrize(
    ("outcome", "finding", "case", "mark"),
    [
        ("clean", "needed", "pass", "✅"),
        ("partly-landed", "no-longer-fixes", "failure", "❌"),
        ("landed", "not-needed", "skipped", "🔵"),
        ("landed", "still-fails", "skipped", "⚠️"),
        ("edited", None, "failure", "❌"),
        ("edited", "not-needed", "skipped", "🔵"),
        ("conflict", "not-needed", "failure", "❌"),
    ],
)
def test_a_checks_finding_counts_whatever_its_outcome(old, outcome, finding, case, mark):
    checked(old, outcome, finding)
    report = Report(old)
    assert report.cases()["(rebase check)"] == case
    assert f"{mark} {outcome}" in report.summary.text


def test_one_good_proof_on_the_nightly_hides_no_bad_verdict_there(old):
    there = {"pin": {**old.records()[0]["inputs"]["pin"], "commit": "1" * 40}}
    runs.add_run(old, "cpu", inputs=there, checking=True)
    checked(old, "clean", "needed")
    assert Report(old).cases()["(rebase check)"] == "pass"

    there = {**runs.record(runs.SKIPPED)["inputs"], **there}
    for run_id, red in (("red", True), ("green", False)):
        runs.add_run(old, run_id, red=red, validation="gpu", inputs=there, checking=True)
    checked(old, "clean", "needed")
    report, said = Report(old), "the finding; but gpu is still-failing"
    assert report.cases()["(rebase check)"] == "failure"
    assert report.everywhere(said)
    assert said in old.text("status").out


def test_a_retired_series_comes_last_and_is_neither_a_pass_nor_a_failure(old):
    copy_series(old, "toy/new")
    old.ok("retire", "toy/fix", "--as", "withdrawn", "--reason", "Not wanted")
    report = Report(old)
    assert [suite.get("name") for suite in report.junit] == ["toy/new", "toy/fix"]
    assert report.cases() == {"cpu": "skipped", "gpu": "skipped"}
    assert "withdrawn: Not wanted" in report.page.text
    assert "1 series, with 1 more left out" in Report(old, "toy/new").summary.text


@pytest.mark.slow
def test_a_flood_is_cut_to_its_ends_and_a_summary_to_githubs_limit(old, monkeypatch):
    def flood(run, folder):
        text = b"first\n" + b"noise in /home/someone/file.py\n" * 60_000 + b"last\n"
        write(folder, {"before/rank-0.log": text})
        run["pairs"][0]["before"]["ranks"][0]["log"]["sha256"] = hashlib.sha256(text).hexdigest()

    add_run(old, 1, flood)
    for number in range(7):
        copy_series(old, f"toy/copy-{number}")
    report = Report(old)
    assert re.search(r"first noise in \.\.\./file\.py .* cut to keep .* last", report.page.text)
    assert len(report.page.source) < 8 * 50_000
    for left_out in ("Quoted errors are", "Details are", "4 less urgent series are"):
        limit = len(report.sources[1].encode()) - 1
        monkeypatch.setattr(pages, "SUMMARY_LIMIT", limit)
        report = Report(old)
        assert len(report.sources[1].encode()) <= limit
        assert f"{left_out} left out" in report.summary.text


def test_files_go_where_they_are_asked_for(old, tmp_path):
    def written(*args):
        found = old.ok("report", *args).json
        paths = {key: found[key] for key in ("html", "markdown", "junit") if found[key]}
        assert all((tmp_path / path).is_file() for path in paths.values())
        return {key: path.removeprefix(f"{tmp_path}/") for key, path in paths.items()}

    assert written("--markdown", "summary") == {"markdown": "summary"}
    assert written("-o", "page.html") == {"html": "page.html"}
    assert written("-o", "out", "--junit", "a/b.xml") == {
        "html": "out/report.html",
        "markdown": "out/report.md",
        "junit": "a/b.xml",
    }
    assert not (old.root / ".upstreamer/rendered").exists()
    assert "not a regular file" in old.fails(2, "report", "--html", "out")
    assert "one file" in old.fails(2, "report", "--html", "same", "--junit", "./same")
    assert "summary" in old.fails(2, "report", "-o", "summary")


def test_a_workspaces_template_wins_and_a_broken_one_changes_no_file(old):
    own = '{% extends "packaged/report.html.j2" %}{% block title %}Our fixes{% endblock %}'
    write(old.root, {"templates/report.html.j2": own})
    report = Report(old)
    assert "<h1>Our fixes</h1>" in report.page.source
    before = snapshot(report.path.parent)
    write(
        old.root, {"templates/report.html.j2": "new", "templates/report.md.j2": "\n{{ nothing }}"}
    )
    assert "report.md.j2, line 2" in old.fails(2, "report")
    assert snapshot(report.path.parent) == before


def test_an_empty_workspace_has_a_report(empty):
    report = Report(empty)
    assert "There is no series yet" in report.page.text
    assert report.junit.get("tests") == "0"
