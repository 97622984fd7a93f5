import os

import pytest

from support import replace, snapshot, write

TABLE = '[[validation]]\nname = "{}"\nscript = "x.py"\n'


@pytest.mark.parametrize(
    ("appended", "cause"),
    [
        ("torch = ", "not valid TOML"),
        ('torch = "2', "not valid TOML"),
        ('state = "landed"', "overwrite"),
        ("requirments = []", "Did you mean 'requirements'"),
        ("ai_assisted = 1", "ai_assisted: Expected `bool`"),
        (TABLE.format("a") + "rank = 2", "Did you mean 'ranks'"),
        (TABLE.format("a") + "ranks = 0", "ranks: Expected `int` >= 1"),
        (TABLE.format("a") + "ranks = 1\n" + TABLE.format("b") + 'ranks = "2"', "Expected `int`"),
        (TABLE.format("a") + 'ranks = 1\ndevice = "cudda"', "Did you mean 'cuda'"),
        (TABLE.format("a") + "ranks = 1\ntimeout = nan", "timeout"),
        (TABLE.format("a") + 'ranks = 1\nfails_with = "a\\d"', "single quotes"),
        (TABLE.format("a") + "ranks = 1\nrelated = []", "above all tables"),
        (TABLE.format("a") + 'ranks = 1\npytest = ["x"]', "only one of"),
        ('[[validation]]\nname = "a"\nranks = 1\nscript = "../x.py"', "relative path"),
        (TABLE.format("a") + 'ranks = 1\nfails_with = "("', "not a regex"),
        ('requirements = ["--index-url=x"]', "not a valid requirement"),
        ('requirements = ["Torch==2"]', "with the key torch"),
        ('torch = "latest"', "neither a version nor a range"),
    ],
)
def test_a_broken_file_gets_its_name_line_and_cause(started, appended, cause):
    text = f"{started.toml.read_text()}{appended}\n"
    started.toml.write_text(text)
    message = started.fails(2, "status")
    assert f"patches/toy/fix/series.toml, line {len(text.splitlines())}:" in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("format = 1", "format = 2\nnew_key = 1"), "newer upstreamer"),
        (lambda text: text.replace("format = 1", ""), "format = 1"),
        (lambda text: text.replace('commit = "', 'commit = "-'), "full commit id"),
        (lambda text: text.replace("[]", '["/etc/passwd"]'), "relative path"),
        (lambda text: text.replace("[]", '["gone.patch"]'), "gone.patch is listed"),
        (lambda text: text + TABLE.format("a"), "missing the key `ranks`"),
        (lambda text: text + (TABLE.format("a") + "ranks = 1\n") * 2, "listed twice"),
        (lambda text: text + "[validation]\n", "two brackets"),
        (lambda text: text + "x = " + "[" * 5000, "nested too deeply"),
        (lambda text: text + "#" * (1 << 20), "1 MiB"),
    ],
)
def test_an_unusable_series_file_is_refused(started, change, cause):
    started.toml.write_text(change(started.toml.read_text()))
    assert cause in started.fails(2, "apply", "toy/fix")


def test_a_pipe_in_place_of_a_file_does_not_block(started):
    started.toml.unlink()
    os.mkfifo(started.toml)
    assert "not a regular file" in started.fails(2, "status")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_byte_order_mark_and_crlf_read_the_same(ws, encoding):
    ws.add_validation()
    expected = ws.ok("status").json
    for path in (ws.toml, ws.upstream_toml):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert ws.ok("status").json == expected


def test_another_encoding_is_named(started):
    started.toml.write_bytes(f"{started.toml.read_text()}# caf\xe9\n".encode("cp1252"))
    assert "Windows-1252" in started.fails(2, "status")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["validate", "toy/fxi"], "toy/fix"),
        (["apply", "fix"], "toy/fix"),
        (["describe", "tyo/fix"], "toy/fix"),
        (["clean", "toy/fi"], "toy/fix"),
        (["new", "toyy/other", "--pin", "main"], "toy"),
        (["valdate"], "validate"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(started, arguments, hint):
    assert f"Did you mean '{hint}'?" in started.fails(2, *arguments)


def test_a_mistyped_script_gets_a_suggestion(ws):
    ws.add_validation()
    replace(ws.toml, "cpu.py", "cpuu.py")
    assert "Did you mean 'validation/toy/cpu.py'?" in ws.fails(2, "validate")


@pytest.mark.parametrize(
    "arguments",
    [
        ["add", "../out", "--git", "x"],
        ["add", "other", "--git=--upload-pack=touch ran"],
        ["add", "other", "--git", "ext::sh -c touch% ran"],
        ["add", "other", "--pypi=--pre"],
        ["add", "other"],
        ["add", "toy", "--git", "elsewhere"],
        ["new", "toy/fix", "--pin", "main"],
        ["new", "toy/../../out", "--pin", "main"],
        ["new", "toy/a;touch ran", "--pin", "main"],
        ["new", "toy/other", "--pin=--upload-pack=touch ran"],
        ["new", "toy/other", "--pin=git:--output=ran"],
        ["new", "toy/other", "--pin", "$(touch ran)"],
        ["new", "toy/other", "--pin", ""],
        ["new", "toy/other"],
        ["import", "toy/fix", "absent.patch"],
        ["import", "toy/fix", "."],
        ["status", "--nonsense"],
    ],
    ids=" ".join,
)
def test_bad_arguments_run_nothing_and_change_nothing(started, tmp_path, arguments):
    before = snapshot(started.root)
    assert started.fails(2, *arguments)
    assert snapshot(started.root) == before
    assert not list(tmp_path.rglob("ran"))


DEEP = "[" * 100_000 + "]" * 100_000
DEEP_RECORD = f'{{"format": 1, "x": {DEEP}}}'
PARTS = "".join(f"Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n" for n in range(1500))
NESTED = {
    "mail parts": ("m.eml", f"From: a@b\nSubject: x\n{PARTS}", "import toy/fix m.eml"),
    "mails": ("m.eml", "From: a@b\nSubject: x\n\n" * 1500 + "words\n", "import toy/fix m.eml"),
    "a run": (
        ".upstreamer/evidence/toy/fix/20260101T000000Z-00000000/run.json",
        DEEP_RECORD,
        "status",
    ),
    "a job": (".upstreamer/jobs/toy/fix/job.json", DEEP_RECORD, "status"),
    "a publication": (".upstreamer/published/toy/fix.json", DEEP_RECORD, "status"),
    "a list": ("patches/toy/fix/series.toml", f"issues = {DEEP}", "status"),
    "a regex": (
        "patches/toy/fix/series.toml",
        TABLE.format("a") + f"ranks = 1\nfails_with = '{'(' * 2000}{')' * 2000}'",
        "status",
    ),
    "a path": (
        "p.diff",
        f"--- /dev/null\n+++ b/{'a/' * 1500}x\n@@ -0,0 +1 @@\n+x\n",
        "import toy/fix p.diff",
    ),
}


@pytest.mark.parametrize("kind", NESTED)
def test_deeply_nested_input_is_named(started, kind, monkeypatch):
    name, content, command = NESTED[kind]
    path = started.root / name
    write(started.root, {name: (path.read_text() if path.exists() else "") + content})
    monkeypatch.chdir(started.root)
    said = started.fails(2, *command.split())
    assert name in said
    assert "nested too deeply" in said


def test_a_stack_too_deep_to_load_is_no_internal_error(started):
    settings = started.toml.read_text()
    for number in range(600):
        stacked = f'depends_on = "s{number + 1}"\n{settings}'
        write(started.series.parent, {f"s{number}/series.toml": stacked})
    assert "nested too deeply" in started.fails(2, "apply", "toy/s0")
