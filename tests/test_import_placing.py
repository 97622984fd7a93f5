"""Which file a foreign patch means, and which block in it."""

import re

import pytest

from importing import content, git_bytes, output, take, tree, without_index
from support import FIXED, git, write
from upstreamer.model.errors import ConflictError, InputError

BLOCK = "".join(f"        {each} = 0\n" for each in "abcxdef")
FIXED_BLOCK = BLOCK.replace("x = 0", "x = 1")
CHANGED_BLOCK = BLOCK.replace("x = 0", "x = 2")


def methods(**blocks):
    texts = (f"    def {name}(self):\n{block}\n" for name, block in blocks.items())
    return "class Both:\n" + "".join(texts)


def edit(old, new=None):
    return f"--- {old}\n+++ {new or old}\n@@ -1 +1 @@\n-toy\n+new\n".encode()


def create(path):
    return f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+new\n".encode()


def changed(upstream, result):
    return git(upstream.path, "diff", "--name-only", "main", result.tree)


def test_any_prefix_and_any_kind_of_change_gives_the_same_tree(upstream):
    odd = 'a/b "c"\t\\ \xe9'
    files = {"file": "x\n", "folder/in": "y\n", "kind": "z\n", "big": FIXED * 5, odd: "1\n"}
    upstream.commit({**files, "a/old name": "moved\n", "void": "", "full": "full\n"})
    write(upstream.path, {"file": None, "folder/in": None, "kind": None})
    (upstream.path / "folder").rmdir()
    (upstream.path / "folder").symlink_to("big")
    (upstream.path / "kind").symlink_to("README")
    (upstream.path / "README").chmod(0o755)
    change = {"file/in": "in\n", "copy": FIXED * 5 + "#", "big": FIXED * 6, odd: "2", "full": ""}
    upstream.patch(({**change, "a/old name": None, "b/new name": "moved\n", "void": None}, "x"))
    for options in ([], ["--no-prefix"], ["--src-prefix=i/", "--dst-prefix=w/"], ["-U0"]):
        diff = git_bytes(upstream, "diff", "-C", *options, "main", "work")
        assert take(upstream, diff).tree == tree(upstream.path, "work"), options


def test_a_diff_of_two_folders_adds_and_removes_files(upstream, tmp_path):
    upstream.patch(({"README": None, "toy/__init__.py": FIXED, "toy/a b": "x\n"}, "x"))
    for folder, branch in (("p.orig", "main"), ("p", "work")):
        git(upstream.path, "worktree", "add", "--detach", tmp_path / folder, branch)
        (tmp_path / folder / ".git").unlink()
    for command in (
        ["diff", "-ruN", "p.orig", "p"],
        ["diff", "-ruN", tmp_path / "p.orig", tmp_path / "p"],
        ["git", "diff", "--no-index", "p.orig", "p"],
    ):
        assert take(upstream, output(tmp_path, *command)).tree == tree(upstream.path, "work")
    notes = take(upstream, output(tmp_path, "diff", "-ru", "p.orig", "p")).notes
    assert re.findall("Only in [^']*", notes) == ["Only in p.orig: README", "Only in p/toy: a b"]


def test_the_tree_says_which_file_a_path_means(upstream):
    upstream.commit({"docs/README": "toy\n", "docs/only": "toy\n", "only": "other\n"})
    for data, path in [
        (edit("README.orig", "README"), "README"),
        (edit("./README", "/tmp/README.new"), "README"),
        (edit("/home/me/toy/README"), "README"),
        (edit("old/docs/README", "new/docs/README"), "docs/README"),
        (edit("docs/only"), "docs/only"),
        (create("b/new"), "new"),
        (create("docs/new"), "docs/new"),
    ]:
        assert changed(upstream, take(upstream, data)) == path
    for data in (edit("docs/README"), create("other/new"), edit("README", "only")):
        with pytest.raises(InputError, match="ambiguous"):
            take(upstream, data)
    assert changed(upstream, take(upstream, edit("docs/README"), strip=0)) == "docs/README"
    assert changed(upstream, take(upstream, edit("docs/README"), strip=1)) == "README"


def test_no_path_leaves_the_tree_or_enters_git(upstream):
    (upstream.path / "link").symlink_to(".git")
    upstream.commit({})
    new_link = b"diff --git a/l b/l\nnew file mode 120000\n" + create("b/l")
    for data in (
        edit("../README"),
        edit(".git/README"),
        edit("/etc/absent"),
        create("/etc/new"),
        create("b//etc/new"),
        create("b/toy/../../new"),
        create("b/.GIT/config"),
        create("b/git~1/config"),
        create("b/link/config"),
        new_link + create("b/l/config"),
        b"diff --git a/README b/../x\nsimilarity index 100%\nrename from README\nrename to ../x\n",
    ):
        with pytest.raises(InputError, match=r"outside the tree or inside \.git"):
            take(upstream, data)


def test_diffs_of_one_file_that_were_joined_apply_in_turn(upstream):
    upstream.patch(({"README": "one\n"}, "One"), ({"README": "two\n"}, "Two"))
    joined = git_bytes(upstream, "log", "--reverse", "--format=", "-p", "main..work")
    assert take(upstream, joined).tree == tree(upstream.path, "work")


def fix_first(upstream, now, base_known=True):
    """A patch to the first of two twin methods, for an upstream that has become `now`."""
    upstream.commit({"m.py": methods(first=BLOCK, second=BLOCK)})
    fixed = methods(first=FIXED_BLOCK, second=BLOCK)
    data = upstream.patch(({"m.py": fixed}, "Fix")).read_bytes()
    upstream.commit({"m.py": now})
    return data if base_known else re.sub(rb"index \w+\.\.\w+", b"index 1234567..89abcde", data)


def test_the_base_tells_a_method_from_its_twin(upstream):
    data = fix_first(upstream, methods(second=BLOCK, first=BLOCK))
    result = content(upstream, take(upstream, data), "m.py")
    assert result.decode() == methods(second=BLOCK, first=FIXED_BLOCK)


@pytest.mark.parametrize(
    ("now", "base_known"),
    [
        (methods(first=CHANGED_BLOCK, second=BLOCK), True),
        (methods(first=CHANGED_BLOCK, second=FIXED_BLOCK), True),
        (methods(second=BLOCK), True),
        (methods(first=CHANGED_BLOCK, second=BLOCK), False),
        (methods(second=BLOCK, first=BLOCK), False),
    ],
    ids=["changed", "twin fixed", "gone", "changed, no base", "swapped, no base"],
)
def test_a_twin_method_is_never_patched_instead(upstream, now, base_known):
    with pytest.raises(ConflictError, match=r"m\.py: the hunk at line 3"):
        take(upstream, fix_first(upstream, now, base_known))


def test_a_hunk_that_nothing_can_confirm_says_where_it_went(upstream):
    data = fix_first(upstream, methods(second=BLOCK), base_known=False)
    assert "went to line 3, in Both.second" in take(upstream, data).notes


def test_the_base_tells_twin_blocks_apart_in_a_file_with_no_functions(upstream):
    upstream.commit({"c.yaml": f"one:\n{BLOCK}two:\n{BLOCK}"})
    data = upstream.patch(({"c.yaml": f"one:\n{BLOCK}two:\n{FIXED_BLOCK}"}, "x")).read_bytes()
    upstream.commit({"c.yaml": "#\n" * 8 + f"one:\n{BLOCK}two:\n{BLOCK}"})
    assert content(upstream, take(upstream, data), "c.yaml").endswith(FIXED_BLOCK.encode())
    upstream.commit({"c.yaml": "#\n" * 8 + f"one:\n{BLOCK}"})
    with pytest.raises(ConflictError, match="look-alike"):
        take(upstream, data)


def test_a_later_patch_is_placed_by_what_the_earlier_one_made_of_the_base(upstream):
    upstream.commit({"m.py": methods(first=BLOCK, second=BLOCK) + "end\n"})
    one = methods(first=BLOCK, second=BLOCK) + "END\n"
    two = methods(first=FIXED_BLOCK, second=BLOCK) + "END\n"
    data = upstream.patch(({"m.py": one}, "One"), ({"m.py": two}, "Two")).read_bytes()
    git(upstream.path, "branch", "-D", "work")
    git(upstream.path, "reflog", "expire", "--expire=now", "--all")
    git(upstream.path, "prune")
    upstream.commit({"m.py": "#\n" + methods(first=BLOCK, second=BLOCK) + "end\n"})
    assert content(upstream, take(upstream, data), "m.py").decode() == "#\n" + two


def test_added_lines_that_start_like_their_context_are_not_added_twice(upstream):
    upstream.commit({"f": "a\nb\nc\n1\n2\n3\nend\n"})
    data = b"--- a/f\n+++ b/f\n@@ -1,6 +1,10 @@\n a\n b\n c\n+1\n+2\n+3\n+new\n 1\n 2\n 3\n"
    upstream.commit({"f": content(upstream, take(upstream, data), "f")})
    with pytest.raises(InputError, match="already applied"):
        take(upstream, data)


def test_a_patch_that_is_there_in_whole_or_in_part_says_so(upstream):
    upstream.commit({"dos": "a\r\nb\r\n", "gone": "x\n", "bin": b"\0"})
    change = {"dos": "a\r\nc\r\n", "gone": None, "new": "y\n", "bin": b"\0\0"}
    data = upstream.patch(({**change, "README": "more\n"}, "x")).read_bytes()
    upstream.commit(change)
    with pytest.raises(ConflictError, match="partly applied already, in bin, dos, gone, new"):
        take(upstream, data)
    upstream.commit({"README": "more\n"})
    for each in (data, without_index(git_bytes(upstream, "diff", "work^", "work", "--", "dos"))):
        with pytest.raises(InputError, match="is already applied"):
            take(upstream, each.replace(b"\r", b""))
