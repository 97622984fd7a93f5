"""The script under "To reproduce", pasted into bash in an empty folder."""

import re

import pytest

from support import BROKEN, FIXED, GLOO, Upstream, git, html, write
from support.reviewing import paste, script_of
from upstreamer.describe.reproduce import public_url
from upstreamer.workspace.conventions import Conventions

URL = "https://forge.example/org/toy.git"
TEST = "import toy\n\n\ndef test_old():\n    assert toy\n"
NEW_TEST = f"""{TEST}

def test_mean():
    assert toy.mean(4, 2) == 2, "no mean! See /tmp/some/where"
"""
RED_THEN_GREEN = [("without", "FAIL"), ("with", "PASS")]


def outcomes(results):
    return [re.search(r"(\w+) the change.*: (.*)", line).groups() for line in results]


def as_is(ws):
    """Spares a test the time of making a virtual environment."""
    ws.set(environment="as-is")


@pytest.mark.slow
def test_a_commit_goes_from_red_to_green_on_real_ranks(empty, upstream, index, tmp_path):
    private = URL.replace("//", "//me:hunter2secret@")
    for url in (URL, private):
        git(tmp_path, "config", "--global", "--add", f"url.{upstream.path}.insteadOf", url)
    empty.ok("add", "toy", "--git", private)
    upstream.commit({"requirements.txt": "ranged>=1\nnowhere-to-be-found\n"})
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Divide"))
    index.wheel("ranged", "1.0", {"ranged.py": "SIZE = 2\n"})
    empty.set(requirements=["requirements.txt"])
    write(empty.root, {"validation/toy/helper.py": 'WORDS = """\nEOF\n!! $HOME `id`\n\t"""\n'})
    body = """
        import helper, ranged
        total = torch.ones(1)
        dist.all_reduce(total)
        dist.destroy_process_group()  # or under plain torchrun, gloo may abort as Python exits
        assert "!! $HOME `id`\\n\\t" in helper.WORDS and os.environ["MODE"] == "a b"
        assert toy.mean(total.item(), ranged.SIZE) == 1, "the bug"
    """
    empty.add_validation(name="gpu", device="cuda")
    assert empty.validate(body, prelude=GLOO, env={"MODE": "a b"}).code == 0
    text = empty.description()
    assert "hunter2" not in text
    assert "was removed" not in text
    assert re.findall(r"pip install -q torch==\S+ (.*)", text) == ["ranged==1.0"]  # also the GPU's
    upstream.commit({"toy/__init__.py": FIXED})
    index.wheel("ranged", "2.0", {"ranged.py": "SIZE = 3\n"})

    output, results = paste(text, tmp_path)
    assert outcomes(results) == RED_THEN_GREEN, output
    assert "AssertionError: the bug" in output


@pytest.mark.slow
def test_tests_are_lent_only_where_the_run_lent_them(empty, tmp_path):
    upstream = Upstream(tmp_path / "up", {"toy/__init__.py": BROKEN, "tests/test_it.py": TEST})
    files = {"toy/__init__.py": FIXED, "toy/more.py": "X = 1\r\n", "tests/test_it.py": NEW_TEST}
    files["tests/test_more.py"] = "from toy.more import X\n\n\ndef test_x():\n    assert X\n"
    empty.start(upstream, (files, "Divide"))
    as_is(empty)
    once = {"once": True, "ranks": 1}
    empty.add_table("proof", pytest=["tests/test_it.py::test_mean"], **once)
    empty.add_table("guard", pytest=["tests/test_it.py"], role="guard", **once)
    empty.add_table("new", pytest=["tests/test_more.py"], role="new", **once)
    empty.ok("validate")
    text = empty.description()
    assert str(tmp_path) not in text
    assert "export UPSTREAM_URL=" in text

    output, results = paste(text, tmp_path, UPSTREAM_URL=str(upstream.path))
    assert results == [
        "test_mean, without the change: FAIL",
        "test_mean, with the change: PASS",
        "2 tests in test_it.py, without the change: PASS",
        "2 tests in test_it.py, with the change: PASS",
        "test_x, with the change: PASS",
    ], output
    assert "AssertionError: no mean! See /tmp/some/where" in output


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_a_release_is_fetched_and_what_it_does_not_ship_is_passed_over(
    empty, index, tmp_path, kind
):
    shipped = {"toy/__init__.py": BROKEN}
    source = {"src/toy/__init__.py": BROKEN}
    release = (index.wheel if kind == "wheel" else index.sdist)(
        "toy", "1.0", shipped if kind == "wheel" else source
    )
    upstream = Upstream(tmp_path / "up", {**source, "tests/test_it.py": TEST})
    empty.ok("add", "toy", "--pypi", "toy")
    with empty.upstream_toml.open("a") as file:
        file.write('import_path = ["src"]\nrelease_prefix = "src"\n')
    fix = {"src/toy/__init__.py": FIXED, "tests/test_it.py": NEW_TEST}
    empty.start(upstream, (fix, "Divide"), pin="1.0")
    as_is(empty)
    empty.add_table(command=["python", "-c", "import toy; assert toy.FIXED"], once=True, ranks=1)
    empty.ok("validate")
    text = empty.description()
    output, results = paste(text, tmp_path)
    assert outcomes(results) == RED_THEN_GREEN, output

    release.write_bytes(release.read_bytes() + b"\0")
    output, results = paste(text, tmp_path)
    assert (results, "DO NOT MATCH THE HASHES" in output) == ([], True)


@pytest.mark.slow
def test_a_stack_a_setup_patch_and_a_build_are_all_there(empty, tmp_path):
    def source(*lines):
        return {"toy/__init__.py": "".join(f"{line}\n" for line in lines)}

    upstream = Upstream(tmp_path / "up", source("READY = False", "", "FIXED = False"))
    empty.start(upstream, ({"toy/below.py": "X = 1\n"}, "Below"), name="toy/below")
    empty.ok("new", "toy/fix", "--pin", "main")
    empty.set(depends_on="below")
    fix = source("READY = False", "", "FIXED = True")
    empty.ok("import", "toy/fix", upstream.patch((fix, "Fix")))
    as_is(empty)
    check = "import toy, toy.below, toy.built; assert toy.READY; assert toy.FIXED, 'the bug'"
    write(empty.root, {"validation/toy/run.sh": f'#!/bin/sh\npython -c "{check}"\n'})
    (empty.root / "validation/toy/run.sh").chmod(0o755)
    build = "test ! -e toy/built.py && touch toy/built.py"
    empty.add_table(command=["validation/toy/run.sh"], once=True, ranks=1, build=build)
    setup = upstream.patch((source("READY = True", "", "FIXED = False"), "Get ready"))
    empty.ok("import", "toy/fix", setup, "--setup", "cpu")
    empty.ok("validate", "toy/fix")

    output, results = paste(empty.description(), tmp_path, UPSTREAM_URL=str(upstream.path))
    assert outcomes(results) == RED_THEN_GREEN, output
    assert "AssertionError: the bug" in output


@pytest.mark.slow
def test_an_overlay_takes_all_but_the_patched_files_from_the_installed_package(
    ws, upstream, index, tmp_path
):
    index.wheel("toy", "1.0", {"toy/__init__.py": BROKEN, "toy/compiled.py": ""})
    ws.set(requirements=["toy==1.0"])
    check = "import toy.compiled; assert toy.FIXED, 'the bug'"
    ws.add_table(command=["python", "-c", check], once=True, ranks=1, overlay=True)
    ws.ok("validate")
    output, results = paste(ws.description(), tmp_path, UPSTREAM_URL=str(upstream.path))
    assert outcomes(results) == RED_THEN_GREEN, output
    assert "AssertionError: the bug" in output


@pytest.mark.slow
def test_a_hang_is_stopped_and_the_script_goes_on(ws, upstream, tmp_path):
    as_is(ws)
    command = ["sh", "-c", "grep -q True toy/__init__.py || sleep 1000"]
    ws.add_table(command=command, once=True, ranks=1, timeout=3, fails_with="hang|limit")
    ws.run("validate")
    output, results = paste(ws.description(), tmp_path, UPSTREAM_URL=str(upstream.path))
    assert outcomes(results) == RED_THEN_GREEN, output
    assert "(stopped after 3 s if it hangs)" in output


@pytest.mark.slow
@pytest.mark.parametrize("line", ["X = 1\n" * 12_000, f"KEY = 'ghp_{'a1B2' * 9}'\n"], ids=len)
def test_a_diff_that_is_too_long_or_secret_is_fetched_from_the_pull_request(
    empty, upstream, tmp_path, line
):
    empty.start(upstream, ({"toy/__init__.py": FIXED, "toy/more.py": line}, "Divide"))
    git(upstream.path, "update-ref", "refs/pull/7/head", "work")
    as_is(empty)
    empty.add_table(command=["grep", "True", "toy/__init__.py"], once=True, ranks=1)
    empty.ok("validate")
    assert "export PULL_REQUEST=" in empty.description()
    empty.set(pull_request=7)
    text = empty.description()
    assert len(text) < 10_000
    assert not re.search("ghp_|PULL_REQUEST", text)
    output, results = paste(text, tmp_path, UPSTREAM_URL=str(upstream.path))
    assert outcomes(results) == RED_THEN_GREEN, output


def test_a_script_that_cannot_fit_gives_way_to_the_bare_command(ws):
    ws.validate("pass\n" * 14_000, device="cuda")
    text = ws.description()
    assert len(text) < 10_000
    assert script_of(text).startswith("PYTHONPATH=. python -m torch.distributed.run")
    assert "Ask the author for <code>validation/toy/cpu.py</code>" in html(text)


@pytest.mark.parametrize(
    ("url", "repository", "public"),
    [
        ("git@github.com:org/toy.git", None, "https://github.com/org/toy.git"),
        ("ssh://git@github.com/org/toy", None, "https://github.com/org/toy"),
        ("https://token@forge.example/org/toy.git?key=x", None, URL),
        ("someone@forge.example:org/toy", None, "forge.example:org/toy"),
        ("../toy", None, None),
        ("file:///srv/toy", None, None),
        ("/srv/toy", "org/toy", "https://github.com/org/toy.git"),
    ],
)
def test_the_url_is_one_that_a_stranger_may_see(url, repository, public):
    assert public_url(url, Conventions(repository=repository)) == public
