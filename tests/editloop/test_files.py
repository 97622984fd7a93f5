"""The working files as a tree, and the copy that follows that tree from turn to turn."""

import os

import pytest

from support import Upstream, git, snapshot, write
from upstreamer.editloop.kept_tree import KeptTree
from upstreamer.editloop.working_files import WorkingFiles
from upstreamer.git.repository import Repository
from upstreamer.workspace.context import Context

FILES = {".gitignore": "*.log\n", "a/one.py": "1", "a/two.py": "2", "b/c/three.py": "3", "d": "4"}


@pytest.fixture
def clone(tmp_path):
    return Upstream(tmp_path / "clone", FILES).path


@pytest.fixture
def store(clone, tmp_path):
    (tmp_path / "store").mkdir()
    repository = Repository.create(tmp_path / "store")
    repository.git("fetch", "--quiet", clone, "main:main")
    return repository


def working_tree(clone, store):
    similar = store.find_commit("main")
    return WorkingFiles.of(clone).as_tree(store, similar, print, is_release=False)


def edit_in_every_way(clone):
    write(clone, {"a/one.py": "committed"})
    git(clone, "commit", "-q", "-a", "-m", "One")
    write(clone, {"staged.py": "staged", "forced.log": "tracked"})
    git(clone, "add", "--force", "staged.py", "forced.log")
    write(clone, {"b/c/three.py": None, "d": None, "ignored.log": "", "ü\tnew.py": "new"})
    write(clone, {"d/inside.py": "a file became a folder"})
    (clone / "a/two.py").chmod(0o755)
    (clone / "link").symlink_to("a")


def test_the_tree_is_the_one_that_committing_everything_gives(clone, store):
    edit_in_every_way(clone)
    ours = working_tree(clone, store)
    git(clone, "add", "-A")
    assert ours == git(clone, "write-tree")


def test_caches_and_environments_are_left_out(clone, store):
    write(clone, {"a/__pycache__/one.pyc": "", "env/pyvenv.cfg": "", "env/lib/torch.py": ""})
    assert working_tree(clone, store) == store.tree_of("main")


def test_an_edit_that_git_was_told_to_overlook_counts_and_a_sparse_file_stays(clone, store):
    git(clone, "update-index", "--assume-unchanged", "a/one.py")
    git(clone, "update-index", "--skip-worktree", "d")
    write(clone, {"a/one.py": "edited", "d": None})
    assert store.changed_paths("main", working_tree(clone, store)) == ["a/one.py"]


@pytest.fixture
def opened(empty, store):
    context = Context.find(empty.root, print)
    return lambda: KeptTree.open(context, "toy/fix", store, saves_new=False)


def listing(root):
    paths = {str(path.relative_to(root)): path for path in root.rglob("*")}
    return {
        name: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for name, path in paths.items()
    }


def test_an_updated_copy_equals_a_new_one(clone, store, opened, tmp_path):
    first = working_tree(clone, store)
    edit_in_every_way(clone)
    for number, tree in enumerate([first, working_tree(clone, store), first]):
        store.unpack(tree, fresh := tmp_path / f"fresh-{number}")
        with opened() as kept:
            kept.update(tree, "", lambda _is_new: None)
            assert listing(kept.root) == listing(fresh)
            write(kept.root, {"left/by/a/test": ""})
        assert kept.saved is None


def test_only_the_edited_files_lose_their_bytecode(clone, store, opened):
    with opened() as kept:
        kept.update(working_tree(clone, store), "", lambda _is_new: None)
        write(kept.root / "a/__pycache__", {"one.cpython-311.pyc": "", "two.cpython-311.pyc": ""})
    write(clone, {"a/one.py": "9"})
    with opened() as kept:
        kept.update(working_tree(clone, store), "", lambda _is_new: None)
    assert os.listdir(kept.root / "a/__pycache__") == ["two.cpython-311.pyc"]


def test_an_edit_of_the_copy_between_turns_is_saved_and_does_not_run(clone, store, opened):
    with opened() as kept:
        kept.update(store.tree_of("main"), "", lambda _is_new: None)
    write(kept.root, {"a/one.py": "by mistake"})
    with opened() as kept:
        kept.update(store.tree_of("main"), "", lambda _is_new: None)
        assert (kept.root / "a/one.py").read_text() == "1"
    assert snapshot(kept.saved) == {kept.saved / "a/one.py": b"by mistake"}


def test_commands_at_the_same_time_get_copies_of_their_own(opened):
    with opened() as one, opened() as other:
        assert one.root != other.root
