"""What of a mail becomes the commit's message."""

import pytest

from support import FIXED, git, replace


def imported(started, file):
    row = started.ok("import", "toy/fix", file).row
    started.ok("apply", "toy/fix")
    return git(started.checkout, "log", "-1", "--format=%B"), row["notes"]


@pytest.mark.parametrize(
    ("tags", "kept"),
    [
        ("[PATCH] [core]", "[core] "),
        ("[dev-list] [RFC][patch v2] [core][moe]", "[core][moe] "),
        ("[PATCHv3] [core] [1/1]", ""),
        ("[RFC 1/1]", ""),
        (
            "[PATCH] [dispatch] [patch_embed] [fp8/16] [1/N]",
            "[dispatch] [patch_embed] [fp8/16] [1/N] ",
        ),
    ],
)
def test_a_subject_loses_its_tags_through_the_last_of_a_mail(started, upstream, tags, kept):
    replace(file := upstream.fix("Divide [PATCH] by 1/2"), "[PATCH] Divide", f"{tags} Divide")
    assert imported(started, file)[0] == f"{kept}Divide [PATCH] by 1/2"


def test_a_commit_keeps_its_own_tags_in_the_series(ws):
    ws.ok("apply", "toy/fix")
    ws.commit({"README": "more\n"}, "[2/3] [patch] Say more")
    ws.ok("export")
    ws.ok("clean")
    ws.ok("apply", "toy/fix")
    assert git(ws.checkout, "log", "-1", "--format=%s") == "[2/3] [patch] Say more"


def test_words_below_the_dashes_stay_with_a_note(started, upstream):
    replace(file := upstream.fix("Divide"), "\n---\n", "\n---\nv2: renamed\n---\n")
    message, notes = imported(started, file)
    assert message.endswith("v2: renamed")
    assert any("only for reviewers" in note for note in notes)


@pytest.mark.parametrize("pad", [lambda line: line + b" ", lambda line: line.ljust(200)])
@pytest.mark.parametrize("change", [{"toy/__init__.py": FIXED}, {"new.py": "x = 1\n"}])
@pytest.mark.parametrize("start", [b"From ", b"--- "])
def test_trailing_spaces_are_named(started, upstream, pad, change, start):
    file = upstream.patch((change, "Change it"))
    data = file.read_bytes()
    lines = data[data.index(start) :].splitlines()
    file.write_bytes(b"".join(pad(line) + b"\n" for line in lines))
    assert "gained trailing spaces" in started.fails(2, "import", "toy/fix", file)


@pytest.mark.parametrize("mark", ["fixup!", "squash!", "amend!"])
def test_a_commit_that_is_yet_to_be_squashed_is_not_ready_to_send(ws, mark):
    ws.add_validation(device="cuda")
    ws.ok("apply", "toy/fix")
    ws.commit({"README": "more\n"}, f"{mark} Divide by the size")
    assert "--autosquash" in ws.ok("export").row["notes"][0]
    ws.run("validate")
    checks = ws.run("describe", "toy/fix", "--check").row["checks"]
    assert [check["status"] for check in checks if "squashed" in check["detail"]] == ["failed"]
