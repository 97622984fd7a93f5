"""A damaged cache mends itself, and takes none of the user's work with it."""

import shutil

import pytest

from support import BROKEN, FIXED, Upstream, cache_entries, git, lib, replace, write
from upstreamer.git.memo import open_memo
from upstreamer.upkeep import mending
from upstreamer.validate import native_parts
from upstreamer.validate.environments import interpreters, layers
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs


def overwrite(path, data):
    path.chmod(0o644)
    path.write_bytes(data)


def flip(path):
    data = bytearray(path.read_bytes())
    if data:
        data[len(data) // 2] ^= 0x55
        overwrite(path, data)


SPOILERS = {
    "emptied": lambda path: overwrite(path, b""),
    "flipped": flip,
    "garbage": lambda path: overwrite(path, b"\xff\x00 not what was here\n" * 60),
    "removed": lambda path: path.unlink(),
}


def spoil(folder, pattern, how):
    paths = [path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink()]
    assert paths
    for path in paths:
        SPOILERS[how](path)


def clone():
    (path,) = cache_entries("clones")
    return path


def pack(workspace):
    """As a fetch of a real upstream leaves it."""
    git(clone(), "repack", "-adq")
    workspace.ok("export", "--check")


@pytest.mark.parametrize(
    ("pattern", "how"),
    [
        ("objects/??/*", "emptied"),
        ("objects/??/*", "removed"),
        ("objects/pack/*.pack", "flipped"),
        ("objects/pack/*", "removed"),
        ("**/*", "garbage"),
    ],
)
def test_lost_objects_are_fetched_again(one, up, pattern, how):
    up.commit(lib(first="newer"))
    one.ok("rebase", "--check")
    if "pack" in pattern:
        pack(one)
    spoil(clone(), pattern, how)
    outcome = one.ok("rebase")
    assert (outcome.row["outcome"], "was damaged" in outcome.err) == ("clean", True)
    assert one.applied("toy/lib.py") == lib(first="newer", second="fixed(value)")["toy/lib.py"]
    git(clone(), "fsck", "--no-dangling")


@pytest.mark.parametrize(
    ("pattern", "how"),
    [
        ("refs/**/*", "emptied"),
        ("HEAD", "garbage"),
        ("config", "emptied"),
        ("info/attributes", "removed"),
        ("objects/pack/*.idx", "flipped"),
        ("objects/??/*", "emptied"),  # the series' own commit: the pin is in the pack
        ("sound-files*", "garbage"),
        ("../../locks/*", "garbage"),
    ],
)
def test_what_is_intact_still_serves_with_the_upstream_gone(ws, upstream, pattern, how):
    pack(ws)
    shutil.rmtree(upstream.path)
    spoil(clone(), pattern, how)
    assert ws.applied("toy/__init__.py") == FIXED


def test_a_remembered_answer_that_was_altered_is_not_believed(tmp_path):
    path = tmp_path / "memo.sqlite"
    with open_memo(path) as memo:
        memo.put(("landing",), "the right commit")
    with open_memo(path) as memo:
        assert memo.get(("landing",), str) == "the right commit"
    replace(path, "right", "wrong")
    with open_memo(path) as memo:
        assert memo.get(("landing",), str) is None


def test_a_sha256_clone_stays_one(empty, tmp_path):
    source = Upstream(tmp_path / "source", None, "--object-format=sha256")
    empty.start(source, ({"toy/__init__.py": FIXED}, "Fix"))
    shutil.rmtree(source.path)
    spoil(clone(), "config", "removed")
    assert empty.applied("toy/__init__.py") == FIXED


def test_a_lock_that_a_killed_git_left_does_not_stop_a_fetch(one, up):
    write(clone(), {"refs/asked-for.lock": ""})
    up.commit(lib(first="newer"))
    assert one.ok("rebase", "--check").row["outcome"] == "clean"


def test_a_stopped_rebase_goes_on_though_the_upstream_is_gone_too(one, up):
    up.commit(lib(second="theirs(value)"))
    assert one.run("rebase").code == 3
    write(one.checkout, lib(second="fixed(theirs(value))"))
    git(one.checkout, "add", "-A")
    shutil.rmtree(up.path)
    spoil(clone(), "objects/??/*", "emptied")
    one.ok("rebase", "--continue")
    assert one.applied("toy/lib.py") == lib(second="fixed(theirs(value))")["toy/lib.py"]


def test_a_release_is_unpacked_and_downloaded_again(empty, index):
    index.wheel("toy", "1.0", {"toy/__init__.py": BROKEN})
    empty.ok("add", "toy", "--pypi", "toy")
    empty.ok("new", "toy/fix", "--pin", "1.0")
    empty.ok("export", "--check")
    spoil(clone().parents[1], "**/*", "flipped")
    assert empty.applied("toy/__init__.py") == BROKEN


@pytest.mark.slow
def test_a_damaged_environment_is_installed_again_and_a_touched_one_is_not(index):
    index.wheel("helper", "1.0", {"helper.py": "VALUE = 1\n"})
    said = []

    def installs():
        said.clear()
        needs = Needs(requirements=("helper",))
        layers.prepare(Cache(said.append), interpreters.inspect(None), needs)
        return any("installing" in line for line in said)

    assert installs()
    (environment,) = cache_entries("environments")
    (module,) = environment.rglob("helper.py")
    (bytecode,) = environment.rglob("helper.*.pyc")
    module.touch()
    flip(bytecode)
    assert not installs()
    assert not bytecode.exists()
    flip(module)
    assert installs()
    assert module.read_text() == "VALUE = 1\n"


def test_a_damaged_build_is_made_again(tmp_path):
    cache, python = Cache(lambda _: None), interpreters.inspect(None)
    for side in ("first", "second"):
        write(tmp_path / side, {"source": "code\n"})
        build = "cp source built", python, {}, [], None
        native_parts._build_side(cache, tmp_path / side, "tree", *build)
        assert (tmp_path / side / "built").read_text() == "code\n"
        spoil(cache.builds, "*/tree/built", "emptied")


@pytest.mark.slow
def test_fetch_replaces_a_damaged_wheel(ws, index):
    wheel = index.wheel("helper", "1.0", {"helper.py": "VALUE = 1\n" * 200})
    ws.add_validation(requirements=["helper"])
    ws.ok("fetch")
    (folder,) = cache_entries("wheels")
    for pattern, how in (("*.whl", "flipped"), ("*.txt", "emptied"), ("*.txt", "garbage")):
        spoil(folder, pattern, how)
        assert ws.ok("fetch").row["wheels"] == [str(folder / wheel.name)]
        assert (folder / wheel.name).read_bytes() == wheel.read_bytes()


@pytest.mark.slow
def test_doctor_names_and_removes_each_damaged_entry(ws, index):
    index.wheel("helper", "1.0", {"helper.py": ""})
    ws.ok("add", "helper", "--pypi", "helper")
    ws.ok("new", "helper/fix", "--pin", "1.0")
    ws.add_validation(requirements=["helper"])
    ws.ok("fetch", "toy")
    cache, python = Cache(lambda _: None), interpreters.inspect(None)
    layers.prepare(cache, python, Needs(requirements=("helper",)))
    git(clone(), "gc", "-q")  # which is no damage
    assert mending.remove_damage(cache) == []

    for pattern in ("clones/*/objects/pack/*.pack", "*/*/*.whl", "environments/*/pyvenv.cfg"):
        spoil(cache.root, pattern, "emptied")
    message = ws.fails(4, "doctor")
    assert all(f"{kind}/" in message for kind in ("clones", "downloads", "wheels", "environments"))
    assert mending.remove_damage(cache) == []
