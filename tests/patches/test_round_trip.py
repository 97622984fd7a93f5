"""A stored patch keeps any change and any message, and `git am` gives the same trees."""

import io
import os
import shutil
import subprocess
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from support import Upstream, Workspace, git
from upstreamer.git.apply import apply_diff
from upstreamer.git.merge import open_merger
from upstreamer.git.repository import FILE, LINK, Entry, Repository
from upstreamer.importing.fit_to_tree import Fitter
from upstreamer.importing.sources import read_files
from upstreamer.patches.diff import Diff
from upstreamer.patches.patch import Patch, parse_patches

NAMES = ["a.py", "b", "b/c.py", "d e/f g.txt", "naïve.py", 'q"uote', "tab\there", "back\\slash"]
NAMES += ["-dash", "new\nline", "a/b/c/d", "end ", os.fsdecode(b"latin\xe9"), "*", ":(top)x"]
LINES = [b"x = 1\n", b"\n", b"def f():\n", b"    return 1\n", b"crlf\r\n", b"space \n", b"\r"]
LINES += [b"-- \n", b"--- a/x\n", b"@@ -1 +1 @@\n", b"\\ No newline\n", b"caf\xe9\n", b"\x0c\n"]
WORDS = ["Fix it", "", " ", "---", "--- a/x", "diff --git a/x b/x", "@@ -1 +1 @@", "-- ", "# Title"]
WORDS += ["From: A <a@example.org>", f"From {'0' * 40} Mon Sep 17 00:00:00 2001", ">From x"]
WORDS += ["[PATCH] x", "[core] y", "Subject: z", "=?utf-8?q?x?=", "naïve ✓", "tail \t", "cr\r"]
WORDS += ["Index: x", "  indented", "Signed-off-by: A <a@example.org>", "w" * 1100, "\u2028x"]
AUTHOR = ("A. N. Author", "author@example.org", datetime(2024, 3, 5, tzinfo=UTC))

lines = st.lists(st.sampled_from(LINES), max_size=3)
texts = st.lists(st.sampled_from([*LINES, b"no line end"]), min_size=12) | lines
contents = texts.map(b"".join) | st.binary(max_size=100).map(b"\0".__add__)
messages = st.lists(st.sampled_from(WORDS) | st.text(st.characters(codec="utf-8", min_codepoint=1)))
messages = messages.map("\n".join)


def changed_tree(draw, repository, tree):
    """The tree after a few edits, moves, changes of mode, new files and deletions."""
    for _ in range(draw(st.integers(1, 5))):
        files, target = repository.entries(tree), draw(st.sampled_from(NAMES))
        action = draw(st.sampled_from(["edit", "edit", "move", "new", "link", "mode", "delete"]))
        if action == "link":
            change = {target: Entry(LINK, repository.write_blob(b"nowhere"))}
        elif action == "new" or not files:
            change = {target: Entry(FILE, repository.write_blob(draw(contents)))}
        else:
            path, entry = draw(st.sampled_from(list(files.items())))
            text = repository.content(entry).splitlines(keepends=True)
            at = draw(st.integers(0, len(text)))
            text[at : at + draw(st.integers(0, 2))] = draw(lines)
            edited = Entry(FILE, repository.write_blob(b"".join(text)))
            change = {
                "edit": {path: edited},
                "move": {path: None, target: edited},
                "mode": {path: Entry("100755", entry.id)},
                "delete": {path: None},
            }[action]
        tree = repository.edited(tree, change)
    return tree


@given(messages)
def test_a_stored_patch_keeps_any_message(message):
    patch = Patch.of_commit(*AUTHOR, message, Diff())
    (read,) = parse_patches(patch.stored())
    assert (read.message, read.stored()) == (message, patch.stored())


@settings(max_examples=30)
@given(st.data(), st.sampled_from([1, 3, 10]))
def test_any_change_can_be_stored_and_can_be_imported(tmp_path_factory, data, context):
    repository = Repository.create(tmp_path_factory.mktemp("example"))
    with open_merger(repository) as merger:
        old = changed_tree(data.draw, repository, repository.edited(None, {}))
        new = changed_tree(data.draw, repository, old)
        patch = Patch.of_commit(*AUTHOR, "Change\n", repository.diff(old, new, context))
        assert apply_diff(repository, old, parse_patches(patch.stored())[0].diff) == new
        if old != new:
            sources = read_files([io.BytesIO(repository.raw_diff(old, new, context))], None)
            fitter = Fitter(merger, sources, repository.commit_as_tool(old, None, "Pin"))
            assert (fitter.apply(old, sources.incoming[0], 1), sources.notes) == (new, [])


def log(folder, start, form):
    return subprocess.check_output(["git", "-C", folder, "log", f"--format={form}", f"{start}.."])


@settings(max_examples=6)
@given(st.data(), st.lists(messages, min_size=3, max_size=3))
def test_export_then_apply_keeps_the_commits_and_git_am_the_trees(tmp_path_factory, data, messages):
    folder = tmp_path_factory.mktemp("example")
    upstream = Upstream(folder / "up", dict.fromkeys(NAMES[2:7], b"".join(LINES)))
    workspace = Workspace(folder / "workspace")
    workspace.ok("init")
    workspace.ok("add", "toy", "--git", upstream.path)
    workspace.ok("new", "toy/fix", "--pin", "main")
    workspace.ok("apply", "toy/fix")
    checkout = workspace.checkout
    repository, head = Repository(checkout / ".git"), "HEAD"
    for number, message in enumerate(messages):
        never_empty = {f"step-{number}": Entry(FILE, repository.write_blob(b"%d" % number))}
        tree = repository.edited(changed_tree(data.draw, repository, head), never_empty)
        head = repository.commit(tree, head, Patch.of_commit(*AUTHOR, message, Diff()))
    git(checkout, "reset", "--quiet", "--hard", head)
    everything = "%T %an <%ae> %aI%n%B%x00"
    commits, trees = log(checkout, "pin", everything), log(checkout, "pin", "%T")

    patches = workspace.ok("export", "toy/fix").row["patches"]
    shutil.rmtree(checkout)
    workspace.ok("apply", "toy/fix")
    assert log(checkout, "pin", everything) == commits
    workspace.ok("export", "--check")

    pin = git(upstream.path, "rev-parse", "main")
    git(upstream.path, "am", "--quiet", "--keep-cr", "--whitespace=nowarn", *patches)
    assert log(upstream.path, pin, "%T") == trees
