"""Which file a foreign patch means, and which block in it."""

import re

import pytest

from support import FIXED, git, write
from support.importing import content, git_bytes, output, take, tree, without_index
from upstreamer.base.errors import ConflictError, InputError

BLOCK = "".join(f"        {name} = 0\n" for name in "abcxdef")
FIXED_BLOCK = BLOCK.replace("x = 0", "x = 1")
CHANGED_BLOCK = BLOCK.replace("x = 0", "x = 2")
NAMESAKES = {"docs/README": "toy\n", "docs/only": "toy\n", "only": "other\n"}


def methods(**blocks):
    texts = (f"    def {name}(self):\n{block}\n" for name, block in blocks.items())
    return "class Both:\n" + "".join(texts)


def edit(old, new=None):
    return f"--- {old}\n+++ {new or old}\n@@ -1 +1 @@\n-toy\n+new\n".encode()


def create(path):
    return f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+new\n".encode()


def changed(upstream, result):
    return git(upstream.path, "diff", "--name-only", "main", result.tree)


@pytest.mark.parametrize("options", ["", "--no-prefix", "--src-prefix=i/ --dst-prefix=w/", "-U0"])
def test_any_prefix_and_any_kind_of_change_gives_the_same_tree(upstream, options):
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
    diff = git_bytes(upstream, "diff", "-C", *options.split(), "main", "work")
    assert take(upstream, diff).tree == tree(upstream.path, "work")


@pytest.fixture
def two_folders(upstream, tmp_path):
    upstream.patch(({"README": None, "toy/__init__.py": FIXED, "toy/a b": "x\n"}, "x"))
    for folder, branch in (("p.orig", "main"), ("p", "work")):
        git(upstream.path, "worktree", "add", "--detach", tmp_path / folder, branch)
        (tmp_path / folder / ".git").unlink()
    return tmp_path


@pytest.mark.parametrize(
    ("command", "absolute"),
    [("diff -ruN", False), ("diff -ruN", True), ("git diff --no-index", False)],
)
def test_a_diff_of_two_folders_adds_and_removes_files(upstream, two_folders, command, absolute):
    folders = [two_folders / name if absolute else name for name in ("p.orig", "p")]
    diff = output(two_folders, *command.split(), *folders)
    assert take(upstream, diff).tree == tree(upstream.path, "work")


def test_files_that_a_diff_only_names_are_noted(upstream, two_folders):
    notes = take(upstream, output(two_folders, "diff", "-ru", "p.orig", "p")).notes
    assert re.findall("Only in [^']*", notes) == ["Only in p.orig: README", "Only in p/toy: a b"]


@pytest.mark.parametrize(
    ("data", "strip", "path"),
    [
        (edit("README.orig", "README"), None, "README"),
        (edit("./README", "/tmp/README.new"), None, "README"),
        (edit("/home/me/toy/README"), None, "README"),
        (edit("old/docs/README", "new/docs/README"), None, "docs/README"),
        (edit("docs/only"), None, "docs/only"),
        (create("b/new"), None, "new"),
        (create("docs/new"), None, "docs/new"),
        (edit("docs/README"), 0, "docs/README"),
        (edit("docs/README"), 1, "README"),
    ],
)
def test_the_tree_says_which_file_a_path_means(upstream, data, strip, path):
    upstream.commit(NAMESAKES)
    assert changed(upstream, take(upstream, data, strip)) == path


@pytest.mark.parametrize("data", [edit("docs/README"), create("other/new"), edit("README", "only")])
def test_a_path_with_two_meanings_is_refused(upstream, data):
    upstream.commit(NAMESAKES)
    with pytest.raises(InputError, match="ambiguous") as refusal:
        take(upstream, data)
    assert "-p" in refusal.value.hint


@pytest.mark.parametrize(
    "data",
    [
        edit("../README"),
        edit(".git/README"),
        edit("/etc/absent"),
        create("/etc/new"),
        create("b//etc/new"),
        create("b/toy/../../new"),
        create("b/.GIT/config"),
        create("b/git~1/config"),
        create("b/link/config"),
        b"diff --git a/l b/l\nnew file mode 120000\n" + create("b/l") + create("b/l/config"),
        b"diff --git a/README b/../x\nsimilarity index 100%\nrename from README\nrename to ../x\n",
    ],
)
def test_no_path_leaves_the_tree_or_enters_git(upstream, data):
    (upstream.path / "link").symlink_to(".git")
    upstream.commit({})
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
        (methods(second=BLOCK, first=BLOCK), False),
    ],
    ids=["changed", "twin fixed", "gone", "swapped, no base"],
)
def test_a_twin_method_is_never_patched_instead(upstream, now, base_known):
    with pytest.raises(ConflictError, match=r"m\.py: the hunk at line 3"):
        take(upstream, fix_first(upstream, now, base_known))


@pytest.mark.parametrize("now", [methods(second=BLOCK), methods(first=CHANGED_BLOCK, second=BLOCK)])
def test_a_hunk_that_nothing_can_confirm_says_where_it_went(upstream, now):
    notes = take(upstream, fix_first(upstream, now, base_known=False)).notes
    assert ", in Both.second, which only its lines vouch for" in notes


def test_a_hunk_in_the_function_that_it_names_says_so_too(upstream):
    upstream.commit({"m.py": f"#\ndef f():\n{BLOCK}"})
    hunk = (
        "@@ -4,3 +4,3 @@ def f():\n         c = 0\n-        x = 0\n+        x = 1\n         d = 0\n"
    )
    notes = take(upstream, f"--- a/m.py\n+++ b/m.py\n{hunk}".encode()).notes
    assert notes.endswith("m.py: the hunk at line 4 went to line 5, in f")


def near_edit(block):
    """Upstream's edit of a line that the patch has as context."""
    return block.replace("b = 0", "b = 9")


@pytest.mark.parametrize(
    ("name", "note"),
    [("first", "merged three ways"), ("early", "Both.early in place of Both.first")],
)
def test_a_stale_patch_is_merged_from_its_base(upstream, name, note):
    result = take(upstream, fix_first(upstream, methods(**{name: near_edit(BLOCK)}, second=BLOCK)))
    wanted = methods(**{name: near_edit(FIXED_BLOCK)}, second=BLOCK)
    assert content(upstream, result, "m.py").decode() == wanted
    assert result.notes.endswith(note)


def test_a_base_commit_serves_in_place_of_index_lines(upstream):
    upstream.commit({"m.py": methods(first=BLOCK)})
    patch = upstream.patch(({"m.py": methods(first=FIXED_BLOCK)}, "Fix"), options=["--base=main"])
    upstream.commit({"m.py": methods(first=near_edit(BLOCK))})
    data = without_index(patch.read_bytes())
    merged = content(upstream, take(upstream, data), "m.py")
    assert merged.decode() == methods(first=near_edit(FIXED_BLOCK))
    with pytest.raises(ConflictError, match="does not match"):
        take(upstream, re.sub(rb"base-commit: \w+", b"base-commit: " + b"1" * 40, data))


def test_a_patch_follows_its_file_through_renames(upstream):
    old = methods(first=BLOCK, second=BLOCK)
    data = fix_first(upstream, old)
    upstream.commit({"m.py": None, "n.py": old})
    upstream.commit({"n.py": None, "o.py": old})
    result = take(upstream, data)
    assert content(upstream, result, "o.py").decode() == methods(first=FIXED_BLOCK, second=BLOCK)
    assert "m.py: upstream has renamed it to o.py" in result.notes


def test_a_copy_does_not_stand_in_for_a_deleted_file(upstream):
    upstream.commit({"copy.py": methods(first=BLOCK, second=BLOCK)})
    with pytest.raises(ConflictError, match=r"m\.py does not exist"):
        take(upstream, fix_first(upstream, None))


def test_a_file_that_upstream_has_changed_is_not_deleted(upstream):
    data = upstream.patch(({"README": None}, "Delete")).read_bytes()
    upstream.commit({"README": "toy\nmore\n"})
    with pytest.raises(ConflictError, match="README"):
        take(upstream, data)


def test_a_file_that_joined_diffs_delete_and_add_again_stays(upstream):
    upstream.patch(({"README": None, "new": "x\n"}, "One"), ({"README": "toy\n"}, "Two"))
    joined = git_bytes(upstream, "log", "--reverse", "--format=", "-p", "main..work")
    assert take(upstream, joined).tree == tree(upstream.path, "work")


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


SOME_FILES = {"dos": "a\r\nc\r\n", "gone": None, "new": "y\n", "bin": b"\0\0"}


@pytest.fixture
def partly_there(upstream):
    """A patch of which upstream has everything but the change to README."""
    upstream.commit({"dos": "a\r\nb\r\n", "gone": "x\n", "bin": b"\0"})
    data = upstream.patch(({**SOME_FILES, "README": "more\n"}, "x")).read_bytes()
    upstream.commit(SOME_FILES)
    return data


def test_the_rest_of_a_partly_applied_patch_is_taken_if_its_base_is_known(upstream, partly_there):
    result = take(upstream, partly_there)
    assert result.tree == tree(upstream.path, "work")
    assert re.findall(r"(\w+): its change is there already", result.notes) == sorted(SOME_FILES)


def test_a_partly_applied_patch_with_no_base_is_refused(upstream, partly_there):
    diff = git_bytes(upstream, "diff", "work^", "work", "--", ":!bin")
    with pytest.raises(ConflictError, match="partly applied already, in dos, gone, new"):
        take(upstream, without_index(diff))


@pytest.mark.parametrize("base_known", [True, False])
def test_a_patch_that_is_all_there_says_so(upstream, partly_there, base_known):
    upstream.commit({"README": "more\n"})
    bare = without_index(git_bytes(upstream, "diff", "work^", "work", "--", "dos"))
    with pytest.raises(InputError, match="is already applied"):
        take(upstream, (partly_there if base_known else bare).replace(b"\r", b""))


_STEPS = "".join(f"        step_{number}(x);\n" for number in range(7))
_LAST_STEPS = _STEPS.partition("\n")[2]  # so that a hunk shows the method, but not its class


@pytest.mark.parametrize(
    ("path", "start", "template", "landed_in"),
    [
        ("m.py", "class Comm:\n", f"    def {{}}(self, x):\n{_STEPS}", "Comm.gather"),
        ("m.py", "", f"class {{}}:\n    def run(self, x):\n{_LAST_STEPS}", "gather.run"),
        ("m.cpp", "", f"void {{}}(int x) {{{{\n{_STEPS}}}}}\n", "gather"),
    ],
)
def test_a_hunk_that_matches_at_its_own_line_is_told_which_function_it_went_to(
    upstream, tmp_path, path, start, template, landed_in
):
    old = start + template.format("reduce") + template.format("gather")
    write(tmp_path, {f"a/{path}": old, f"b/{path}": old.replace("step_3", "mended", 1)})
    diff = output(tmp_path, "diff", "-u", f"a/{path}", f"b/{path}")
    upstream.commit({path: start + template.format("gather")})
    assert f", in {landed_in}," in take(upstream, diff).notes
