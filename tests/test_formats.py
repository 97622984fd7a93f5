"""What a released version stored must open whole. Never regenerate these fixtures.

They come from real runs, with the folder names in the evidence replaced by `/example`.
"""

import shutil

from support import PROJECT, Workspace
from upstreamer.model.patch import parse_patches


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
