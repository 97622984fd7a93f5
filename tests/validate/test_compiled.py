"""Upstreams with a C extension: built, or taken from the installed package."""

import json
import shlex
import subprocess
import sysconfig

import pytest

from support import BROKEN, FIXED, Upstream, replace

pytestmark = pytest.mark.slow

C = """#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *none) { return PyLong_FromLong(41); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, methods};
PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&module); }
"""
PYTHON = "from toy._c import answer as raw\n\n\ndef answer():\n    return raw()\n"
COMPILE = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "c.c", "-o", "toy/_c.so"]
PROOF = "assert toy.answer() == 42, 'wrong answer'"
KEYS = {"ranks": 1, "fails_with": "wrong answer"}


@pytest.fixture
def source(tmp_path):
    return Upstream(tmp_path / "source", {"c.c": C, "toy/__init__.py": PYTHON, "toy/v.py": "V = 1"})


def set_upstream(ws, key, value):
    ws.upstream_toml.write_text(f"{key} = {json.dumps(value)}\n" + ws.upstream_toml.read_text())


def test_each_side_is_built_once_and_the_command_is_an_input(empty, source):
    empty.start(source, ({"c.c": C.replace("41", "42")}, "Fix"))
    set_upstream(empty, "build", COMPILE)
    first = empty.validate(PROOF, **KEYS)
    second = empty.run("validate")
    assert (first.code, first.err.count("building")) == (0, 2)
    assert (second.code, second.err.count("building")) == (0, 0)
    assert empty.description().count(shlex.join(COMPILE[:3])) == 2  # disclosed, and to reproduce
    replace(empty.upstream_toml, '"-fPIC"', '"-fPIC", "-O2"')
    assert "(build)" in empty.fails(1, "describe", "toy/fix")


def test_a_build_that_fails_is_not_the_bug(empty, source):
    source.commit({"c.c": C + "broken\n"})
    empty.start(source, ({"c.c": C.replace("41", "42")}, "Fix"))
    validation = empty.validate(PROOF, ranks=1, build=f"true && {shlex.join(COMPILE)}").validation
    assert (validation["verdict"], validation["before"]["cause"]["kind"]) == (
        "inconclusive",
        "build",
    )
    assert "on the before side, the build failed" in validation["reason"]
    assert "error" in validation["reason"]


def test_patched_files_are_laid_over_a_copy_of_the_installed_package(empty, source, index):
    fix = {"toy/__init__.py": PYTHON.replace("raw()", "raw() + 1"), "c.c": C + "\n"}
    empty.start(source, (fix, "Fix"))
    set_upstream(empty, "overlay", True)
    empty.add_validation("import toy.v\nassert toy.v.V == 2\n" + PROOF, **KEYS)
    assert "overlay needs toy installed" in empty.fails(4, "validate")

    subprocess.run(COMPILE, cwd=source.path, check=True)
    compiled = (source.path / "toy/_c.so").read_bytes()
    index.wheel("toy", "1.0", {"toy/__init__.py": "", "toy/_c.so": compiled, "toy/v.py": "V = 2"})
    empty.set(requirements=["toy==1.0"])
    validation = empty.ok("validate").validation
    assert validation["notes"] == [
        "each side is a copy of the installed package, with the patched files laid over it",
        "the installed package differs from the pin in toy/v.py",
    ]
    assert "No validation built or loaded `c.c`," in empty.description()


def test_an_overlay_does_not_hide_the_state_that_bisect_tries(empty, upstream, index):
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    set_upstream(empty, "overlay", True)
    index.wheel("toy", "1.0", {"toy/__init__.py": BROKEN, "toy/generated.py": ""})
    empty.set(requirements=["toy==1.0"])
    empty.add_validation(prelude="import toy.generated", ranks=1, fails_with="the bug")
    fix = upstream.commit({"toy/__init__.py": FIXED})
    assert empty.ok("bisect", "toy/fix", "--to", "main").row["fixed_in"] == fix


def test_an_overlay_does_not_hide_a_fix_that_upstream_made_in_another_file(empty, upstream, index):
    caller = "toy/caller.py"
    upstream.commit({caller: "from toy import FIXED\n"})
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    set_upstream(empty, "overlay", True)
    index.wheel("toy", "1.0", {"toy/__init__.py": BROKEN, caller: "from toy import FIXED\n"})
    empty.set(requirements=["toy==1.0"])
    body = "import toy.caller\nassert toy.caller.FIXED, 'the bug'"
    empty.add_validation(body, ranks=1, fails_with="the bug")
    upstream.commit({caller: "FIXED = True\n"})
    assert empty.run("rebase", "--check", "--validate").row["finding"] == "not-needed"
