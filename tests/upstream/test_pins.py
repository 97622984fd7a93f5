import hashlib
import shutil
import socket

import pytest

from support import BROKEN, FIXED, Upstream, cache_entries, git, replace, write

TOY = {"toy/__init__.py": BROKEN}


def pin(workspace, revision, name="toy/fix"):
    return workspace.ok("new", name, "--pin", revision).row["pin"]


def test_any_revision_becomes_a_commit_id_and_one_clone_serves_all(empty, upstream):
    first = git(upstream.path, "rev-parse", "HEAD")
    git(upstream.path, "tag", "-a", "-m", "Release", "v1.0")
    empty.ok("add", "toy", "--git", "upstream")
    assert pin(empty, "main")["commit"] == first
    pulled = upstream.commit({"pulled": ""})
    git(upstream.path, "update-ref", "refs/pull/7/head", pulled)
    git(upstream.path, "reset", "--hard", first)
    second = upstream.commit({"new": ""})
    revisions = {"main": second, "HEAD": second, "main~1": first, "v1.0": first, first[:9]: first}
    revisions.update({pulled: pulled, "pull/7/head": pulled})
    for number, (revision, commit) in enumerate(revisions.items()):
        assert pin(empty, revision, f"toy/s{number}")["commit"] == commit
    assert len(cache_entries()) == 1


@pytest.mark.slow
def test_a_warm_git_pin_needs_no_source_but_a_branch_does(ws, upstream):
    commit = git(upstream.path, "rev-parse", "main")
    shutil.rmtree(upstream.path)
    assert ws.validate().code == 0
    assert pin(ws, commit, "toy/again")["commit"] == commit
    assert "cannot reach" in ws.fails(4, "new", "toy/other", "--pin", "main")


def test_an_unreachable_source_leaves_nothing(empty):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        empty.ok("add", "toy", "--git", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/x")
        outcome = empty.run("new", "toy/fix", "--pin", "main")
    assert (outcome.code, outcome.error["kind"]) == (4, "unavailable")
    assert "secret" not in outcome.out + outcome.err
    assert cache_entries() == []
    assert not empty.series.exists()


def test_an_unknown_revision_gets_a_suggestion_and_leaves_nothing(empty, upstream):
    empty.ok("add", "toy", "--git", upstream.path.as_uri())
    assert "Did you mean 'main'" in empty.fails(2, "new", "toy/fix", "--pin", "mian")
    assert cache_entries() == []


def test_the_users_url_rewriting_applies_to_fetches(empty, upstream, tmp_path):
    write(tmp_path, {"home/.gitconfig": f'[url "{upstream.path}"]\ninsteadOf = mirror:toy\n'})
    empty.ok("add", "toy", "--git", "mirror:toy")
    assert pin(empty, "main")["commit"] == git(upstream.path, "rev-parse", "main")


@pytest.mark.parametrize("kind", ["shallow", "sha256"])
def test_shallow_and_sha256_repositories_work_as_sources(empty, tmp_path, kind):
    upstream = Upstream(tmp_path / "up", TOY, *["--object-format=sha256"] * (kind == "sha256"))
    upstream.commit({"more": ""})
    git(tmp_path, "clone", *["--depth=1"] * (kind == "shallow"), upstream.path.as_uri(), "source")
    empty.ok("add", "toy", "--git", tmp_path / "source")
    pin(empty, "main")
    empty.ok("import", "toy/fix", upstream.fix())
    empty.ok("apply", "toy/fix")
    assert (empty.checkout / "toy/__init__.py").read_text() == FIXED


@pytest.mark.slow
def test_a_release_is_pinned_by_hash_and_never_contacts_git(empty, index, upstream):
    wheel = index.wheel("toy", "1.0.0", TOY)
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    empty.ok("add", "toy", "--pypi", "toy", "--git", "/nowhere")
    expected = {"version": "1.0.0", "file": wheel.name, "sha256": digest, "commit": None}
    assert pin(empty, "1.0") == expected
    wheel.unlink()
    empty.ok("import", "toy/fix", upstream.fix())
    assert empty.validate().validation["verdict"] == "fixed"
    empty.ok("clean", "--cache")
    assert "cannot download" in empty.fails(4, "apply", "toy/fix")


def test_a_prefix_chooses_between_a_tag_and_a_release(empty, index, upstream):
    index.wheel("toy", "1.0", TOY)
    git(upstream.path, "tag", "1.0")
    empty.ok("add", "toy", "--pypi", "toy", "--git", upstream.path)
    assert pin(empty, "git:1.0")["file"] is None
    message = empty.fails(2, "new", "toy/other", "--pin", "1.1")
    assert "no release 1.1" in message
    assert "git:1.1" in message


@pytest.mark.parametrize("tag", ["py38-none-any", "cp399-cp399-manylinux2014_aarch64"])
def test_the_pinned_file_is_fetched_whichever_python_this_is(empty, index, tag):
    here = index.wheel("toy", "1.0", TOY, tag="py311-none-any")
    empty.ok("add", "toy", "--pypi", "toy")
    digest = pin(empty, "1.0")["sha256"]
    other = index.wheel("toy", "1.0", {**TOY, "toy/tag.txt": tag}, tag=tag)
    replace(empty.toml, here.name, other.name)
    replace(empty.toml, digest, hashlib.sha256(other.read_bytes()).hexdigest())
    empty.ok("apply", "toy/fix")
    assert (empty.checkout / "toy/tag.txt").read_text() == tag


def test_a_wrong_hash_is_refused_and_not_cached(empty, index):
    index.wheel("toy", "1.0", TOY)
    empty.ok("add", "toy", "--pypi", "toy")
    expected = pin(empty, "1.0")["sha256"]
    empty.ok("clean", "--cache")
    swapped = index.wheel("toy", "1.0", {"toy/__init__.py": "other"})
    message = empty.fails(2, "apply", "toy/fix")
    assert expected in message
    assert hashlib.sha256(swapped.read_bytes()).hexdigest() in message
    assert cache_entries() == []


def test_a_damaged_download_is_fetched_again(empty, index):
    index.wheel("toy", "1.0", TOY)
    empty.ok("add", "toy", "--pypi", "toy")
    pin(empty, "1.0")
    (cached,) = cache_entries("downloads")[0].iterdir()
    cached.write_bytes(b"damaged")
    empty.ok("apply", "toy/fix")
    assert (empty.checkout / "toy/__init__.py").read_text() == BROKEN


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("wheel", "../out"),
        ("wheel", "/out"),
        ("wheel", ".git/config"),
        ("sdist", "../../out"),
        ("link", "out"),
    ],
)
def test_an_archive_path_that_leaves_its_folder_is_refused(empty, index, kind, path):
    if kind == "link":
        index.sdist("toy", "1.0", TOY, links={path: "../elsewhere"})
    else:
        getattr(index, kind)("toy", "1.0", {**TOY, path: "x"})
    empty.ok("add", "toy", "--pypi", "toy")
    assert "outside" in empty.fails(2, "new", "toy/fix", "--pin", "1.0")
    assert cache_entries() == []


def test_a_source_archive_loses_its_top_folder(empty, index):
    index.sdist("toy", "1.0", TOY, links={"toy/alias.py": "__init__.py"})
    empty.ok("add", "toy", "--pypi", "toy")
    assert pin(empty, "1.0")["file"] == "toy-1.0.tar.gz"
    empty.ok("clean", "--cache")
    empty.ok("apply", "toy/fix")
    assert (empty.checkout / "toy/alias.py").read_text() == BROKEN


def test_a_wheel_goes_under_the_release_prefix(empty, index):
    index.wheel("toy", "1.0", TOY)
    empty.ok("add", "toy", "--pypi", "toy")
    replace(empty.upstream_toml, "# release_prefix", "release_prefix")
    pin(empty, "1.0")
    empty.ok("apply", "toy/fix")
    assert (empty.checkout / "src/toy/__init__.py").read_text() == BROKEN


def test_an_old_hash_does_not_vouch_for_another_version(empty, index):
    index.wheel("toy", "1.0", TOY)
    empty.ok("add", "toy", "--pypi", "toy")
    pin(empty, "1.0")
    empty.validate(device="cuda")
    replace(empty.toml, "1.0", "7.7")
    assert "the pin moved from 1.0 to 7.7" in empty.fails(1, "describe", "toy/fix")
    assert "cannot download toy-7.7" in empty.fails(4, "validate")
