"""Export, then apply, keeps any tree and any message; and `git am` gives the same trees."""

import os
import random
import shutil
import subprocess

import pytest

from support import Upstream, git

NAMES = ["a.py", "b", "b/c.py", "d e/f g.txt", "naïve.py", 'q"uote', "tab\there", "back\\slash"]
NAMES += ["-dash", "new\nline", "a/b/c/d", "end ", os.fsdecode(b"latin\xe9"), "*", ":(top)x"]
LINES = [b"x = 1\n", b"\n", b"def f():\n", b"    return 1\n", b"crlf\r\n", b"space \n", b"\r"]
LINES += [b"-- \n", b"--- a/x\n", b"@@ -1 +1 @@\n", b"\\ No newline\n", b"caf\xe9\n", b"\x0c\n"]
WORDS = ["Fix it", "", " ", "---", "--- a/x", "diff --git a/x b/x", "@@ -1 +1 @@", "-- ", "# Title"]
WORDS += ["From: A <a@example.org>", f"From {'0' * 40} Mon Sep 17 00:00:00 2001", ">From x"]
WORDS += ["[PATCH] x", "[core] y", "Subject: z", "=?utf-8?q?x?=", "naïve ✓", "tail \t", "cr\r"]
WORDS += ["Index: x", "  indented", "Signed-off-by: A <a@example.org>", "w" * 1100, "\u2028x"]


def content(chance):
    if chance.random() < 0.15:
        return b"\0" + chance.randbytes(chance.randrange(300))
    text = b"".join(chance.choices(LINES, k=chance.choice([0, 1, 5, 40])))
    return text + chance.choice([b"", b"no line end"])


def make_room(root, path):
    for each in (*reversed(path.relative_to(root).parents[:-1]), path.relative_to(root)):
        there = root / each
        if there.is_symlink() or there.is_file():
            there.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)


def mutate(root, chance):
    listed = subprocess.check_output(["git", "-C", root, "ls-files", "-z"]).split(b"\0")[:-1]
    there = [root / os.fsdecode(name) for name in listed]
    plain = [path for path in there if path.is_file() and not path.is_symlink()]
    action = chance.choice(["new", "link", "edit", "edit", "edit", "move", "mode", "delete"])
    target = root / chance.choice(NAMES)
    if action in ("new", "link") or not plain:
        make_room(root, target)
        target.symlink_to("nowhere") if action == "link" else target.write_bytes(content(chance))
        return
    path = chance.choice(plain)
    lines = path.read_bytes().splitlines(keepends=True)
    if action == "edit":
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randrange(3)] = chance.choices(LINES, k=chance.randrange(3))
        path.write_bytes(b"".join(lines))
    elif action == "mode":
        path.chmod(path.stat().st_mode ^ 0o111)
    else:
        path.unlink()
    if action == "move":
        make_room(root, target)
        target.write_bytes(b"".join(lines) + chance.choice([b"", b"more\n"]))


def commit(root, chance):
    while not subprocess.check_output(["git", "-C", root, "status", "--porcelain"]):
        for _ in range(chance.randint(1, 5)):
            mutate(root, chance)
            git(root, "add", "-A")
    message = "\n".join(chance.choices(WORDS, k=chance.randint(0, 8))) + chance.choice(["", "\n"])
    made = ["git", "-C", root, "commit-tree", git(root, "write-tree"), "-p", "HEAD"]
    git(root, "reset", subprocess.check_output(made, input=message.encode()).decode().strip(), "-q")


def log(root, start, form):
    return subprocess.check_output(["git", "-C", root, "log", f"--format={form}", f"{start}.."])


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROUND_TRIP_SEEDS", "10"))))
def test_export_then_apply_keeps_any_tree_and_message(empty, tmp_path, seed):
    chance = random.Random(seed)
    upstream = Upstream(tmp_path / "up", {name: content(chance) for name in NAMES[2:7]})
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    empty.set(context=chance.choice([1, 3, 10]))
    empty.ok("apply", "toy/fix")
    for _ in range(5):
        commit(empty.checkout, chance)
    everything = "%T %an <%ae> %aI%n%B%x00"
    wanted, trees = log(empty.checkout, "pin", everything), log(empty.checkout, "pin", "%T")

    patches = empty.ok("export", "toy/fix").row["patches"]
    shutil.rmtree(empty.checkout)
    empty.ok("apply", "toy/fix")
    assert log(empty.checkout, "pin", everything) == wanted
    empty.ok("export", "--check")

    pin = git(upstream.path, "rev-parse", "main")
    git(upstream.path, "am", "--quiet", "--keep-cr", "--whitespace=nowarn", *patches)
    assert log(upstream.path, pin, "%T") == trees
