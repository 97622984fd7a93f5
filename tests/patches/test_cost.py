"""Applying a patch reads only the files that it concerns, and starts no git for each of them."""

import pytest

from support import git, module
from upstreamer.base.errors import ConflictError
from upstreamer.git.apply import apply_diff
from upstreamer.git.repository import Repository
from upstreamer.patches.diff import parse_diff


def test_a_patch_of_many_files_starts_no_more_gits_than_a_patch_of_one(empty, up):
    paths = [f"toy/part_{number % 5}/module_{number}.py" for number in range(30)]
    up.commit({path: module("first", "second") + f"# {path}\n" for path in paths})

    empty.ok("add", "toy", "--git", up.path)

    def gits(name, count):
        empty.ok("new", name, "--pin", "main")
        files = {path: module("first", second="fixed") + f"# {path}\n" for path in paths[:count]}
        commands = (("import", name, up.patch((files, "Mend"))), ("apply", name), ("export", name))
        return [empty.ok("--verbose", *command).err.count(" git -C ") for command in commands]

    few = gits("toy/one", 1)
    assert min(few) > 0
    assert gits("toy/many", len(paths)) == few


def adding(path):
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return parse_diff(f"{header}@@ -0,0 +1 @@\n+new\n".encode())[0]


@pytest.mark.parametrize("path", ["README", "README/deep/below", "toy", "link/below"])
def test_a_new_file_replaces_nothing_that_is_in_its_way(up, path):
    (up.path / "link").symlink_to("toy")
    commit = up.commit({})
    with pytest.raises(ConflictError):
        apply_diff(Repository(up.path / ".git"), commit, adding(path))


@pytest.mark.parametrize("backwards", [False, True])
def test_a_file_and_a_folder_change_places_as_they_do_in_git(up, backwards):
    old = up.commit({"toy/part": "a file\n", "toy/other.py": "stays\n"})
    git(up.path, "rm", "-q", "toy/part")
    new = up.commit({"toy/part/deep/inner.py": "in a folder\n"})
    old, new = (new, old) if backwards else (old, new)
    repository = Repository(up.path / ".git")
    assert apply_diff(repository, old, repository.diff(old, new, 3)) == repository.tree_of(new)
