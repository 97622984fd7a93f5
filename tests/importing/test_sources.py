"""Standard input, pipes, quilt series, and the user's own clone."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import BROKEN, FIXED, Upstream, git, snapshot, write
from support.importing import git_bytes, tree
from upstreamer.base.errors import InputError
from upstreamer.git.repository import Repository
from upstreamer.importing import sources
from upstreamer.patches.patch import parse_patches

DIFF = "--- a/README\n+++ b/README\n@@ -1 +1 @@\n-toy\n+new\n"


def stored(row):
    return [parse_patches(Path(path).read_bytes())[0] for path in row["imported"]]


def pipe_in(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_standard_input_and_pipes_are_read(started, upstream, monkeypatch):
    command = [sys.executable, "-m", "upstreamer", "-C", started.root, "import", "toy/fix"]
    subprocess.run(command, input=upstream.fix().read_bytes(), check=True, capture_output=True)
    pipe_in(monkeypatch, DIFF.encode())
    reader, writer = os.pipe()
    os.write(writer, DIFF.replace("new", "newer").replace("toy", "new").encode())
    os.close(writer)
    patches = stored(started.ok("import", "toy/fix", "-", f"/dev/fd/{reader}").row)
    os.close(reader)
    assert [(patch.subject, patch.author) for patch in patches] == [
        ("Change README", "Test Author")
    ] * 2
    assert len(list(started.series.glob("*.patch"))) == 3


def test_a_bare_diff_is_named_after_its_file_and_needs_no_identity(started, tmp_path, monkeypatch):
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "EMAIL"):
        monkeypatch.delenv(name, raising=False)
    write(tmp_path, {"07-say_new.diff": DIFF.replace("b/", "x/y/")})
    (patch,) = stored(started.ok("import", "toy/fix", "07-say_new.diff", "-p2").row)
    assert (patch.subject, patch.author, patch.diff.paths) == (
        "Say new",
        "Unknown author",
        ["README"],
    )


def test_more_than_the_limit_is_refused_from_any_source(started, upstream, monkeypatch):
    pipe_in(monkeypatch, b"x" * ((64 << 20) + 1))
    assert "the limit is 64 MiB" in started.fails(2, "import", "toy/fix", "-")
    monkeypatch.setattr(sources, "PATCH_LIMIT", 1 << 20)
    upstream.patch(*(({name: f"{name * 99}\n" * 6000}, name) for name in "ab"))
    message = started.fails(
        2, "import", "toy/fix", "--from", upstream.path, "--range", "main..work"
    )
    assert "too large" in message


def test_a_quilt_series_gives_its_patches_in_order_with_their_fields(started, tmp_path):
    fields = (
        "Description: Say new\n It was old.\n .\n Very old.\nAuthor: A Packager <p@example.org>\n"
        "Forwarded: no\nLast-Update: 2024-01-02\n---\n"
    )
    index = f"Index: toy/README\n{'=' * 67}\n"
    second = DIFF.replace("a/", "").replace("b/", "").replace("new", "newer").replace("toy", "new")
    series = "# Ours\r\nz.patch # first\r\n\r\nsub/a.diff -p0\r\n#off.patch\r\n"
    write(tmp_path / "q/patches", {"series": series, "z.patch": fields + index + DIFF})
    write(tmp_path / "q/patches", {"sub/a.diff": second})
    one, two = stored(started.ok("import", "toy/fix", "q").row)
    assert one.message == "Say new\n\nIt was old.\n\nVery old.\n\nForwarded: no\n"
    assert (one.author, one.date.day) == ("A Packager", 2)
    assert b"+newer" in two.diff.text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("z.patch -R", "-R is not supported"),
        ("z.patch --fuzz=2", "at most -pN"),
        ("../z.patch", "relative path"),
        ("gone.patch", "does not exist"),
        ("# none", "empty"),
    ],
)
def test_a_bad_quilt_series_is_refused(tmp_path, line, cause):
    write(tmp_path, {"series": line, "z.patch": DIFF})
    with pytest.raises(InputError, match=cause):
        sources.read_files([tmp_path / "series"], None)


def test_a_range_is_exact_whatever_the_clone_is_set_to_do(started, upstream, tmp_path):
    message = "Wrapped\nsubject  \n\n\n# kept\r\n---\nFrom here\n\n"
    upstream.patch(({"toy/__init__.py": FIXED, "bin": b"\0"}, message), ({}, "Nothing"))
    wanted = tree(upstream.path, "work")
    git(upstream.path, "worktree", "add", tmp_path / "linked", "work")
    git(upstream.path, "replace", "work^", "main")
    write(upstream.path, {".git/info/attributes": "* diff=x\n", ".git/info/grafts": ""})
    write(tmp_path, {"linked/.mailmap": "Other <o@example.org> <author@example.org>\n"})
    for setting in (
        "diff.noprefix true",
        "diff.x.textconv rev",
        "diff.relative true",
        "log.showSignature true",
        "i18n.logOutputEncoding UTF-16",
        "color.ui always",
    ):
        git(upstream.path, "config", *setting.split())
    before = snapshot(upstream.path)
    source = ("--from", "linked/toy", "--range", "main..")
    row = started.ok("import", "toy/fix", *source).row
    assert snapshot(upstream.path) == before
    (patch,) = stored(row)
    assert (patch.message, patch.author) == (message, "Test Author")
    assert "Nothing" in row["notes"][0]
    started.ok("apply", "toy/fix")
    assert tree(started.checkout) == wanted


@pytest.mark.parametrize("option", ["--depth=3", "--filter=blob:none", "--filter=tree:0"])
def test_a_shallow_or_partial_clone_is_a_source_and_stays_as_it_is(
    started, upstream, tmp_path, option
):
    upstream.commit({})
    upstream.patch(({"README": "one\n"}, "One"), ({"README": "two\n"}, "Two"))
    git(upstream.path, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "-b", "work", option, upstream.path.as_uri(), "own")
    before = snapshot(tmp_path / "own")
    row = started.ok("import", "toy/fix", "--from", "own", "--range", "HEAD~2..HEAD").row
    assert [patch.diff.text()[-4:] for patch in stored(row)] == [b"one\n", b"two\n"]
    assert snapshot(tmp_path / "own") == before


def test_a_message_in_another_encoding_is_read_from_a_range(started, upstream, tmp_path):
    write(tmp_path, {"message": "\u0416\n".encode("koi8-r"), "upstream/README": "new\n"})
    git_bytes(upstream, "-c", "i18n.commitEncoding=KOI8-R", "commit", "-aF", tmp_path / "message")
    row = started.ok("import", "toy/fix", "--from", upstream.path, "--range", "HEAD^..").row
    assert stored(row)[0].subject == "\u0416"


@pytest.mark.parametrize(
    ("revisions", "cause"),
    [
        ("work..main", "is a merge"),
        ("main..work", "is empty"),
        ("main..unrelated", "no parent"),
        ("main", "not a range"),
        ("main...work", "not a range"),
        ("main..absent", "no commit 'absent'"),
        ("--output=x..main", "starts with '-'"),
        ("main..--output=x", "starts with '-'"),
    ],
)
def test_a_range_that_is_not_a_line_of_commits_is_refused(upstream, tmp_path, revisions, cause):
    upstream.fix()
    upstream.commit({"new": "x\n"})
    git(upstream.path, "merge", "--no-edit", "work")
    other = Upstream(tmp_path / "other", {"x": ""}).path
    git(upstream.path, "fetch", other, "main:unrelated")
    reading = sources.read_range(upstream.path, revisions, Repository(other / ".git"))
    with pytest.raises(InputError, match=cause), reading:
        pass


def test_a_range_needs_a_clone_and_a_clone_a_range(started, upstream):
    before = snapshot(started.root)
    assert "git repository" in started.fails(2, "import", "toy/fix", "--from=home", "--range=a..b")
    assert "go together" in started.fails(2, "import", "toy/fix", "--from", upstream.path)
    assert snapshot(started.root) == before


def test_a_range_from_a_newer_upstream_is_merged_back_to_the_pin(started, upstream):
    upstream.commit({"toy/__init__.py": BROKEN.replace("False", "None")})
    upstream.patch(({"toy/__init__.py": FIXED.replace("True", "None")}, "Divide"))
    started.ok("import", "toy/fix", "--from", upstream.path, "--range", "main..work")
    assert started.applied("toy/__init__.py") == FIXED.replace("True", "False")
