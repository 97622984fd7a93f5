"""Evidence knows every file that its run read, and what else the run depended on."""

import json
import shutil
from pathlib import Path

import pytest

from support import replace, write
from support.recorded import REAL, RUNS, record, with_runs
from upstreamer.harness.shared.digests import file_digest, source_digest
from upstreamer.validate.inputs import Access, of_run

HERE = "import subprocess, toy, torch\nHERE = os.path.dirname(__file__)"
READS = """
    open(HERE + "/cases.json").read()
    subprocess.run(["sh", "-c", '. "$0/settings.sh"', HERE], check=True)
    os.listdir(HERE + "/samples")
    open(HERE + "/private.txt").read()
    try:
        open(HERE + "/optional.json")
    except FileNotFoundError:
        pass
    open(HERE + "/old-output.txt", "w").write(str(time.time()))
    torch.save(time.time(), HERE + "/old-checkpoint.pt")
    subprocess.run(["sh", "-c", 'date +%N > "$0/new-output.txt"', HERE], check=True)
    for name in ("old-output.txt", "old-checkpoint.pt", "new-output.txt"):
        open(f"{HERE}/{name}", "rb").read()
    assert toy.FIXED, "the bug"
"""


def test_what_a_run_reads_is_an_input_and_what_it_writes_is_not(ws):
    folder = ws.root / "validation/toy"
    names = ["cases.json", "settings.sh", "samples/a", "private.txt", "unread.json"]
    write(folder, dict.fromkeys([*names, "old-output.txt", "old-checkpoint.pt"], "\n"))
    write(ws.root, {".gitignore": "private.txt\n"})
    assert ws.validate(READS, prelude=HERE, ranks=1).validation["verdict"] == "fixed"
    recorded = {path.removeprefix("validation/toy/") for path in ws.records()[0]["inputs"]["files"]}
    read = {"cases.json", "settings.sh", "private.txt"}
    assert recorded == {"cpu.py", "samples/*", "optional.json", *read}

    edits = {name: f"the file validation/toy/{name} changed" for name in read}
    edits["optional.json"] = "the file validation/toy/optional.json was added"
    edits["samples/b"] = "the folder validation/toy/samples/ changed"
    for name, said in edits.items():
        write(folder, {name: "edited\n"})
        assert ws.ok("status").validation["changed"] == [said]
        write(folder, {name: "\n" if name in read else None})
        assert ws.ok("status").row["result"] == "proven"

    write(folder, {"private.txt": None})  # as in a fresh clone
    status = ws.ok("status")
    assert status.row["result"] == "proven"
    assert "private.txt is ignored by git and absent here" in status.validation["notes"][0]
    write(folder, {"cases.json": None})
    assert ws.ok("status").validation["changed"] == ["the file validation/toy/cases.json is gone"]


def access(sha256="a", **flags):
    unset = dict.fromkeys(("by_python", "opened_to_write", "modified", "created"), False)
    return Access(sha256, **{**unset, **flags})


@pytest.mark.parametrize(
    ("path", "sides", "hashes"),
    [
        ("data.json", [access()], {"a"}),
        ("notes.md", [access(modified=True)], set()),  # an editor
        ("other.py", [access(), access()], set()),  # `status`, meanwhile
        ("patches/toy/fix/series.toml", [access(), access()], set()),
        ("env.sh", [access(modified=True), access()], {"a", "edited"}),
        (
            "data.json",
            [access(by_python=True), access("b", by_python=True, modified=True)],
            {"a", "b"},
        ),
        ("mapped.npy", [access(by_python=True, opened_to_write=True)] * 2, {"a"}),
        ("log.txt", [access(modified=True), access("b", modified=True)], set()),
    ],
)
def test_the_kernels_word_is_weighed(path, sides, hashes):
    inputs = of_run([], [{path: side} for side in sides], is_command=False)
    assert {digest for _, digest in inputs} == hashes


def test_a_large_file_has_the_digest_of_its_bytes(tmp_path):
    data = b"\xef\xbb\xbf" + b"x" * ((1 << 20) - 4) + b"\r\n" * (1 << 20) + b"\r"
    (file := tmp_path / "large").write_bytes(data)
    assert file_digest(str(file)) == source_digest(data)


@pytest.mark.slow
def test_a_patch_that_changes_during_the_run_leaves_it_stale(ws):
    (patch,) = ws.series.glob("*.patch")
    body = f"""
        patch = pathlib.Path({str(patch)!r})
        patch.write_text(patch.read_text().replace("total / size", "0"))
        assert toy.FIXED
    """
    ws.add_validation(body, prelude="import pathlib, toy", ranks=1)
    assert f"the diff of patch {patch.name} changed meanwhile" in ws.fails(1, "validate")
    assert ws.ok("status").row["stale"]


@pytest.mark.slow
def test_resolved_versions_and_inherited_variables_are_recorded_and_shown(ws, index, monkeypatch):
    for name in ("ranged", "exact"):
        index.wheel(name, "1.7.3", {f"{name}.py": ""})
    for name in ("TORCH_COMPILE_DISABLE", "NCCL_P2P_DISABLE", "NCCL_DEBUG", "EDITOR_WIDTH"):
        monkeypatch.setenv(name, "1")
    ws.validate(ranks=1, requirements=["ranged>=1", "exact==1.7.3"], env={"NCCL_DEBUG": "WARN"})
    variables = ws.records()[0]["variables"]
    assert {"TORCH_COMPILE_DISABLE", "NCCL_P2P_DISABLE"} <= set(variables)
    assert not {"NCCL_DEBUG", "EDITOR_WIDTH"} & set(variables)
    monkeypatch.delenv("TORCH_COMPILE_DISABLE")
    text = ws.description()
    assert "- Requirements resolved to `ranged 1.7.3`.\n" in text
    assert "`TORCH_COMPILE_DISABLE=1`" in text


@pytest.mark.parametrize(
    ("side", "edit", "why"),
    [
        ("before", {"status": "passed", "cause": None}, "did not pass"),
        ("after", {"status": "failed"}, "every rank and test passed"),
        ("after", {"ranks": []}, "no rank ran"),
        ("before", {"cause": None}, "it has no cause"),
    ],
)
def test_a_record_that_contradicts_itself_is_refused(tmp_path, side, edit, why):
    ws, run = with_runs(tmp_path / "ws"), record()
    run["pairs"][0][side].update(edit)
    write(ws.root, {f"{RUNS}/{REAL}/run.json": json.dumps(run)})
    message = ws.fails(2, "describe", "toy/fix")
    assert "contradicts itself" in message
    assert why in message


@pytest.mark.slow
def test_a_run_from_a_fast_clock_does_not_hide_a_later_one(ws, tmp_path):
    write(tmp_path, {"other/toy/__init__.py": "FIXED = True\n"})
    other = tmp_path / "diverts"
    ws.add_validation(prelude=f"sys.path.insert(0, {str(other)!r})\nimport toy", ranks=1)
    file = Path(ws.ok("validate").validation["evidence"], "run.json")
    replace(file, '"finished": "2', '"finished": "3')
    shutil.move(tmp_path / "other", other)
    assert ws.run("validate").validation["verdict"] == "inconclusive"
    assert ws.ok("status").row["result"] == "failed"


def test_a_skipped_proof_is_in_every_headline(tmp_path):
    ws, said = with_runs(tmp_path / "ws"), "proven on CPU; cuda not run"
    assert ws.ok("status").row["result"] == "proven"
    assert f"toy/fix: {said} (" in ws.text("status").out
    assert said in ws.text("describe", "toy/fix").err
    assert said in ws.description().partition("##")[0]
    written = ws.ok("report").json
    assert all(said in Path(written[kind]).read_text() for kind in ("html", "markdown", "junit"))
