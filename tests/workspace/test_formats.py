"""What a released version stored must open whole. Never regenerate these fixtures.

They come from real runs, with the folder names in the evidence replaced by `/example`.
The bundle is an export of that workspace.
"""

import json
import shutil

import pytest

from support import PROJECT, Workspace, replace, snapshot, write
from support.recorded import BUNDLE, FIXTURE, bare, stored, with_runs
from upstreamer.patches.patch import parse_patches
from upstreamer.publish.body_block import parse_body


def test_a_workspace_of_format_1_opens_with_its_evidence_current(tmp_path):
    workspace = Workspace(shutil.copytree(PROJECT / "tests/fixtures/format-1", tmp_path / "old"))
    shutil.copytree(workspace.root / "evidence", workspace.root / ".upstreamer/evidence")
    status = workspace.ok("status")
    assert (status.row["result"], status.verdicts) == ("proven", {"cpu": "fixed", "gpu": "skipped"})
    text = workspace.description()
    assert "AssertionError: the bug" in text
    assert "`Get ready`" in text
    assert "/example" not in text
    (patch,) = parse_patches((workspace.series / status.row["patches"][0]).read_bytes())
    assert patch.body == "Above the rule.\n---\nBelow the rule."


def test_a_bundle_of_format_1_imports_whole(tmp_path):
    workspace = bare(tmp_path / "laptop")
    row = workspace.ok("evidence", "import", BUNDLE).row
    assert (row["result"], [run["stale"] for run in row["runs"]]) == ("proven", [False, False])
    original = snapshot(FIXTURE / "evidence")
    assert stored(workspace) == {
        str(path.relative_to(FIXTURE / "evidence")): data for path, data in original.items()
    }
    assert "AssertionError: the bug" in workspace.description()


def test_a_published_record_and_body_of_format_1_open_whole(tmp_path):
    workspace, folder = with_runs(tmp_path / "old"), FIXTURE.with_name("published-format-1")
    shutil.copytree(folder, workspace.root / ".upstreamer/published/toy")
    record = json.loads((folder / "fix.json").read_text())
    assert record["pull"].items() <= workspace.ok("status").row["pull_request"].items()
    body = parse_body((folder / "body.md").read_text())
    assert not body.was_edited
    (revision,) = body.stamp.revisions
    assert (revision.patches[0].subject, revision.verdicts) == (
        "Divide by the size",
        {"cpu": "skipped"},
    )


@pytest.mark.parametrize(
    ("file", "old"),
    [
        ("patches/toy/upstream.toml", "format = 1"),
        ("patches/toy/fix/series.toml", "format = 1"),
        ("patches/toy/fix/0001-divide-by-the-size.patch", "Format: 1"),
        (".upstreamer/evidence/toy/fix/20261225T064403Z-dc2d4219/run.json", '"format": 1'),
        (".upstreamer/published/toy/fix.json", '"format": 1'),
    ],
)
def test_a_newer_format_is_refused_by_name(tmp_path, file, old):
    workspace = with_runs(tmp_path / "old")
    write(workspace.root, {".upstreamer/published/toy/fix.json": '{"format": 1}'})
    replace(workspace.root / file, old, old.replace("1", "2"))
    for command in (["status"], ["evidence", "prune", "--keep", 0]):
        message = workspace.fails(2, *command)
        assert file in message
        assert "needs a newer upstreamer" in message
