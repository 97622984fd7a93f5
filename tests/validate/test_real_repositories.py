"""Submodules, Git LFS and tags: a side holds what a recursive clone of the upstream would."""

import shutil

import pytest

from support import BROKEN, FIXED, Upstream, git, write
from upstreamer.git import submodules
from upstreamer.git.repository import Repository
from upstreamer.upstream import trees
from upstreamer.upstream.whole_trees import whole_tree
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series

FIX = {"toy/__init__.py": FIXED}, "Divide by the size"
needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


def link(upstream, path, url, commit, more=""):
    """Commit a submodule that is not checked out."""
    (upstream.path / path).mkdir(parents=True, exist_ok=True)
    git(upstream.path, "update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    entry = f'[submodule "a.b"]\n\tpath = {path}\n\turl = {url}\n{more}'
    return upstream.commit({".gitmodules": entry}, "Move the submodule")


def head(upstream):
    return git(upstream.path, "rev-parse", "HEAD")


def after_side(ws):
    """The files that the after side of toy/fix would hold."""
    context = Context.find(ws.root, lambda _: None)
    series = load_series(context.workspace, "toy/fix")
    built = trees.build(context, series)
    entries = built.repository.entries(whole_tree(context, series, built.tip))
    return {path: built.repository.content(entry) for path, entry in entries.items()}


@pytest.fixture
def vendor(tmp_path):
    return Upstream(tmp_path / "vendor", {"sums.py": "RIGHT = False\n"})


def test_submodules_within_submodules_are_present_also_offline(empty, upstream, vendor, tmp_path):
    inner = Upstream(tmp_path / "inner", {"kernel.h": "// inner\n"})
    link(upstream, "third/vendor", "../vendor", link(vendor, "deep", inner.path, head(inner)))
    vendor.commit({"sums.py": "a later commit, which the pin does not name"})
    empty.start(upstream, FIX)
    empty.add_validation(ranks=1, environment="as-is")
    empty.ok("fetch")
    for source in (upstream, vendor, inner):
        shutil.rmtree(source.path)
    files = after_side(empty)
    assert files["third/vendor/sums.py"] == b"RIGHT = False\n"
    assert files["third/vendor/deep/kernel.h"] == b"// inner\n"


def test_a_submodule_that_cannot_be_had_stops_the_run(empty, upstream, vendor):
    link(upstream, "vendor", vendor.path, "1" * 40)
    empty.start(upstream, FIX)
    empty.add_validation(ranks=1)
    assert "cannot get the submodule vendor" in empty.fails(4, "validate")


def test_a_submodule_that_git_would_leave_empty_stays_so(empty, upstream):
    link(upstream, "vendor", "/nowhere", "1" * 40, more="\tupdate = none\n")
    empty.start(upstream, FIX)
    assert after_side(empty)["vendor"] == b""


def test_a_submodule_comes_from_the_users_own_clone_first(empty, upstream):
    own = Upstream(upstream.path / "vendor", {"sums.py": "not pushed\n"})
    link(upstream, "vendor", "/nowhere", head(own))
    empty.start(upstream, FIX)
    assert after_side(empty)["vendor/sums.py"] == b"not pushed\n"


@pytest.mark.parametrize(
    ("url", "relative", "absolute"),
    [
        ("https://example.org/org/toy.git", "../lib.git", "https://example.org/org/lib.git"),
        ("https://example.org/org/toy/", "../../other/lib", "https://example.org/other/lib"),
        ("git@example.org:org/toy.git", "../../other/lib", "git@example.org:other/lib"),
        ("/srv/toy", "./lib", "/srv/toy/lib"),
    ],
)
def test_a_relative_url_is_read_as_git_reads_it(upstream, url, relative, absolute):
    commit = link(upstream, "lib", relative, "1" * 40)
    assert submodules.addresses(Repository(upstream.path / ".git"), commit, url) == {
        "lib": absolute
    }


@pytest.fixture
def bumped(empty, upstream, vendor):
    """toy/fix moves the submodule to a commit with the fix."""
    link(upstream, "vendor", vendor.path, head(vendor))
    git(upstream.path, "checkout", "-q", "-b", "bump")
    link(upstream, "vendor", vendor.path, vendor.commit({"sums.py": "RIGHT = True\n"}))
    git(upstream.path, "checkout", "-q", "main")
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    empty.ok("import", "toy/fix", "--from", upstream.path, "--range", "main..bump")
    return empty


@pytest.mark.slow
def test_a_fix_in_a_submodule_is_proven_and_tried(bumped):
    body = "from vendor import sums\nassert sums.RIGHT, 'the bug'"
    validated = bumped.validate(body, ranks=1, needs=["vendor/sums.py"], fails_with="the bug")
    assert validated.validation["verdict"] == "fixed"
    bumped.ok("shell", "--", "grep", "-q", "True", "vendor/sums.py")


@pytest.fixture
def in_conflict(bumped, upstream, vendor):
    link(upstream, "vendor", vendor.path, vendor.commit({"other.py": ""}))
    assert bumped.run("rebase").code == 3
    return bumped


def test_a_conflict_in_a_submodule_can_be_continued(in_conflict, vendor):
    assert "git update-index --cacheinfo 160000,COMMIT,vendor" in in_conflict.fails(
        3, "rebase", "--continue"
    )
    both = vendor.commit({"sums.py": "RIGHT = 'merged'\n"})
    git(in_conflict.checkout, "update-index", "--cacheinfo", f"160000,{both},vendor")
    in_conflict.ok("rebase", "--continue")
    assert after_side(in_conflict)["vendor/sums.py"] == b"RIGHT = 'merged'\n"


def test_a_conflict_in_a_submodule_can_be_aborted(in_conflict):
    in_conflict.ok("rebase", "--abort")
    assert git(in_conflict.checkout, "status", "--porcelain") == ""
    assert git(in_conflict.checkout, "branch", "--format=%(refname:short)") == "series"
    assert "vendor/other.py" not in after_side(in_conflict)


@pytest.fixture
def with_lfs(empty, upstream):
    git(upstream.path, "lfs", "install", "--local", "--skip-repo")
    write(upstream.path, {"data/.gitattributes": "*.json filter=lfs -text\n"})
    upstream.commit({"data/a b.json": '{"a": 1}\n', "README": "oid sha256: is only quoted\n"})
    assert git(upstream.path, "show", "HEAD:data/a b.json").startswith("version https://git-lfs")
    empty.start(upstream, FIX)
    empty.add_validation(ranks=1)
    return empty


@needs_lfs
def test_a_side_has_the_files_of_git_lfs_also_offline(with_lfs, upstream):
    with_lfs.ok("fetch")
    shutil.rmtree(upstream.path)
    assert after_side(with_lfs)["data/a b.json"] == b'{"a": 1}\n'


@needs_lfs
def test_no_side_runs_on_a_pointer(with_lfs, upstream, monkeypatch):
    shutil.rmtree(upstream.path / ".git/lfs")
    refusal = with_lfs.fails(4, "validate")
    assert "Git LFS holds data/a b.json, which could not be fetched" in refusal
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "git-lfs" else which(name))
    assert "git-lfs is not on PATH" in with_lfs.fails(4, "validate")


SAYS_WHAT_GIT_SEES = "git describe --dirty > version && git ls-files > listed"


@pytest.mark.slow
def test_a_build_sees_the_pins_tags_and_a_rank_sees_no_repository(empty, upstream, tmp_path):
    git(upstream.path, "tag", "-a", "v1.2", "-m", "Release")
    pin = upstream.commit({"README": "later\n"})
    upstream.commit({"README": "after the pin\n"})
    git(upstream.path, "tag", "-a", "v1.3", "-m", "Release")
    empty.start(upstream, ({"toy/__init__.py": FIXED, "toy/new.py": ""}, "Fix it"), pin=pin)
    git(tmp_path, "init", "-q")  # around the cache
    body = f"""
        import subprocess
        assert open("version").read() == "v1.2-1-g{pin[:7]}\\n"
        assert ("toy/new.py" in open("listed").read()) == toy.FIXED
        assert subprocess.run(["git", "rev-parse", "--git-dir"]).returncode == 128
        assert toy.FIXED, "the bug"
    """
    validated = empty.validate(body, ranks=1, build=SAYS_WHAT_GIT_SEES, fails_with="the bug")
    assert validated.code == 0, validated.out
    empty.ok("shell", "--", "sh", "-c", "grep -q v1.2-1- version && ! git rev-parse --git-dir")


def force_push(upstream):
    git(upstream.path, "commit", "-q", "--amend", "-m", "Start, reworded")
    git(upstream.path, "reflog", "expire", "--expire=now", "--all")
    git(upstream.path, "branch", "-D", "work")
    (upstream.path / ".git/ORIG_HEAD").unlink(missing_ok=True)
    git(upstream.path, "gc", "-q", "--prune=now")
    return head(upstream)


def test_a_pin_that_was_force_pushed_away_has_a_way_forward(ws, upstream):
    gone, reworded = ws.settings()["pin"]["commit"], force_push(upstream)
    upstream.commit({"toy/__init__.py": BROKEN.replace("total\n", "total + 0\n")})
    ws.ok("clean", "--cache")
    refusal = ws.fails(2, "rebase")
    assert "as after a force-push" in refusal
    assert f'pin.commit = "{reworded}"' in refusal
    ws.toml.write_text(ws.toml.read_text().replace(gone, reworded))
    assert ws.run("rebase").row["outcome"] == "conflict"


def test_a_lost_pin_comes_back_from_a_clone_that_has_it(ws, upstream, tmp_path):
    git(tmp_path, "clone", "-q", "--no-local", upstream.path, "fork")
    write(upstream.path, {"toy/__init__.py": "rewritten = True\n"})
    git(upstream.path, "add", "-A")
    force_push(upstream)
    ws.ok("clean", "--cache")
    assert "a clone or a fork that has the pin" in ws.fails(2, "rebase")
    usual = ws.upstream_toml.read_text()
    ws.upstream_toml.write_text(f'format = 1\ngit = "{tmp_path / "fork"}"\n')
    ws.ok("apply", "toy/fix")
    ws.upstream_toml.write_text(usual)
    assert ws.run("rebase").row["outcome"] == "conflict"
