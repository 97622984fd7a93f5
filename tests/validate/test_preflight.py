"""`validate --preflight`, and the same check of a job that is about to be queued."""

import pytest

from support import FIXED, cache_entries, snapshot, stand_in, write
from support.gpus import GPUS
from upstreamer.base.errors import CheckError
from upstreamer.validate.preflight import check_job
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.validate import load_for_running
from upstreamer.workspace.context import Context

TEST = "import toy\n\ndef test_one(): assert toy.FIXED\ndef test_two(): pass\n"
NO_DRIVER = "raise ImportError('libcuda.so.1: cannot open shared object file')"


def preflight(ws, *options):
    outcome = ws.run("validate", "--preflight", *options)
    return outcome.code, {check["name"]: check for check in outcome.row["validations"]}


def said(check, key):
    return "\n".join(check[key])


def test_it_runs_no_program_and_changes_no_evidence(ws, tmp_path):
    ws.add_validation(f"open({str(tmp_path / 'ran')!r}, 'w')", needs=["README"])
    before = snapshot(ws.root), ws.run("status").out
    shown = ws.text("validate", "--preflight")
    assert shown.code == 0
    assert "toy/fix: preflight passed; no validation was run" in shown.out
    for line in ("it has README", "after: the imports work", "before: the imports work"):
        assert line in shown.out
    assert not (tmp_path / "ran").exists()
    assert (snapshot(ws.root), ws.run("status").out) == before


def test_every_missing_module_is_named_though_the_device_is_missing(ws):
    write(ws.root, {"validation/toy/helper.py": "import absent_gpu, yaml_of_mars"})
    ws.add_validation(prelude="import helper, toy", device="cuda")
    code, checks = preflight(ws)
    assert (code, checks["cpu"]["preflight"]) == (1, "failed")
    assert "after: `import helper` fails with ModuleNotFoundError" in checks["cpu"]["failures"][0]
    assert 'requirements = ["absent-gpu", "yaml-of-mars"]' in said(checks["cpu"], "failures")
    assert "needs 2 CUDA devices" in said(checks["cpu"], "unchecked")


def test_only_a_proof_may_fail_at_import_without_the_patches(empty, upstream):
    empty.start(upstream, ({"toy/__init__.py": FIXED, "toy/new.py": ""}, "Add a module"))
    for role in ("proof", "guard", "new"):
        empty.add_validation(name=role, role=role, prelude="import toy.new")
    code, checks = preflight(empty)
    assert code == 1
    assert [check["preflight"] for check in checks.values()] == ["passed", "failed", "passed"]
    assert "before: `import toy.new` fails" in said(checks["proof"], "notes")
    assert "before: `import toy.new` fails" in said(checks["guard"], "failures")
    assert "before" not in str(checks["new"])


@pytest.mark.parametrize(
    ("prelude", "helper", "keys", "doubt"),
    [
        ("sys.modules['absent'] = sys\nimport absent", "", {}, "may prepare that import"),
        ("def later():\n    import absent", "", {}, "never reach it"),
        ("import helper", NO_DRIVER, {"device": "cuda"}, "for want of a device"),
        ("import helper", NO_DRIVER, {}, None),
        ("import helper", "raise ImportError('too old')", {"device": "cuda"}, None),
        ("import helper", "import os\nassert os.getenv('WORLD_SIZE') == '2'", {}, "other ranks"),
        ("import helper", "import os\nos._exit(3)", {}, None),
        ("import absent", "", {"device": "neuron", "environment": "as-is"}, "may differ"),
        ("import absent", "", {"environment": "as-is"}, None),
        ("def (", "", {"device": "neuron", "environment": "as-is"}, None),
    ],
)
def test_a_failure_that_the_run_might_not_meet_is_listed_as_unchecked(
    ws, prelude, helper, keys, doubt
):
    write(ws.root, {"validation/toy/helper.py": helper})
    ws.add_validation(prelude=prelude, **keys)
    code, checks = preflight(ws)
    assert (code, bool(checks["cpu"]["failures"])) == ((0, False) if doubt else (1, True))
    assert not doubt or doubt in said(checks["cpu"], "unchecked")
    assert "after: the imports work" not in checks["cpu"]["checked"]


def test_a_missing_file_is_skipped_and_the_rest_is_still_checked(ws):
    ws.add_validation(needs=["assets/tokenizer"], device="cuda")
    code, checks = preflight(ws)
    assert (code, checks["cpu"]["preflight"]) == (4, "skipped")
    assert "needs assets/tokenizer" in checks["cpu"]["skipped"]
    assert "after: the imports work" in checks["cpu"]["checked"]
    ws.add_validation(name="broken", needs=["assets/tokenizer"], prelude="import absent")
    assert preflight(ws)[1]["broken"]["preflight"] == "failed"


def test_a_command_is_read_as_far_as_it_shows_its_python(empty, upstream):
    files = {"toy/train.py": "from . import model\nopen('/', 'w')", "toy/model.py": "import absent"}
    upstream.commit({**files, "toy/fine.py": "from . import FIXED\nopen('/', 'w')"})
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    commands = {
        "fine": "python -u -m toy.fine --config other.py",
        "module": "python -m torch.distributed.run --nproc-per-node=2 -m toy.train",
        "no-module": "python -m toy.trian",
        "no-file": "python train.py",
        "no-program": "./train.sh",
        "shell": "sh -c true",
    }
    for name, command in commands.items():
        empty.add_table(name, command=command.split())
    checks = preflight(empty)[1]
    assert "after: the imports work" in checks["fine"]["checked"]
    assert "`from toy import model` fails" in said(checks["module"], "failures")
    assert "No module named 'toy.trian'" in said(checks["no-module"], "failures")
    assert checks["no-file"]["failures"] == ["after: the file train.py is not there"]
    assert checks["no-program"]["failures"] == ["after: the program ./train.sh is not there"]
    assert checks["shell"]["unchecked"] == ["the imports of whatever sh runs"]


@pytest.mark.slow
def test_pytest_collects_on_each_side(ws):
    tests = {"test_it.py": TEST, "test_bad.py": "import absent", "bad/test_it.py": TEST}
    write(ws.root / "validation", {**tests, "bad/conftest.py": "raise ValueError('no settings')"})
    file = "validation/test_it.py"
    ws.add_table("fine", pytest=[file, "-k", "one"])
    ws.add_table("command", command=["python", "-m", "pytest", file], role="new")
    cases = {
        "validation/test_bad.py": "test_bad.py: ModuleNotFoundError: No module named 'absent'",
        "validation/bad/test_it.py": "ValueError: no settings",
        f"{file} --no-such-plugin": "unrecognized arguments: --no-such-plugin",
        f"{file} -k three": "pytest collects no test",
        "tests/test_gone.py": "not found: tests/test_gone.py",
    }
    for number, arguments in enumerate(cases):
        ws.add_table(f"bad-{number}", pytest=arguments.split(), role="new")
    checks = preflight(ws)[1]
    assert checks["fine"]["checked"][1:] == [
        "after: pytest collects 1 test",
        "before: pytest collects 1 test",
    ]
    assert checks["command"]["checked"][1:] == ["after: pytest collects 2 tests"]
    for number, failure in enumerate(cases.values()):
        assert failure in said(checks[f"bad-{number}"], "failures")


@pytest.mark.slow
def test_with_no_gpu_it_builds_the_environment_from_cpu_builds(ws, index):
    index.wheel("torch", "0.1+cpu", {"torch/__init__.py": ""})
    index.wheel("fbgemm_gpu_cpu", "1.8.0", {"fbgemm_gpu.py": ""})
    keys = {"device": "cuda", "torch": "0.1", "requirements": ["fbgemm-gpu==1.8.0"]}
    ws.add_validation(prelude="import fbgemm_gpu, toy", **keys)
    code, checks = preflight(ws)
    assert (code, checks["cpu"]["torch"]) == (0, "0.1+cpu")
    assert checks["cpu"]["unchecked"][1:] == [
        "fbgemm-gpu==1.8.0: this used fbgemm-gpu-cpu==1.8.0",
        "a GPU build of torch: this used 0.1+cpu",
    ]
    assert len(cache_entries("environments")) == 2


def test_with_gpus_a_cpu_build_does_not_pass(ws, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    ws.add_validation(device="cuda")
    code, checks = preflight(ws)
    assert code == 4
    assert checks["cpu"]["skipped"].endswith("is a CPU build")


def test_an_environment_or_a_build_that_fails_is_a_failure_and_no_evidence(ws):
    ws.add_validation(name="environment", requirements=["missing.txt"])
    ws.add_validation(name="build", build="echo 'error: no such header'; exit 1")
    code, checks = preflight(ws)
    assert (code, ws.records()) == (1, [])
    assert "'missing.txt'" in said(checks["environment"], "failures")
    assert "no such header" in said(checks["build"], "failures")


def test_a_staged_job_is_checked_and_left_as_it_is(ws, tmp_path):
    helper = "import os\nopen('litter', 'w')\nraise ValueError(os.environ['MY_TOKEN'])"
    write(ws.root, {"validation/toy/helper.py": helper})
    ws.add_validation(prelude="import toy, helper", env={"MY_TOKEN": "hunter2-hunter2"})
    context = Context.find(ws.root, print)
    with context.working():
        *_, series, built = load_for_running(context, "toy/fix", None)
        recorder = Recorder(context, series, built, series.settings.validation[0], RunOptions())
        (folder := tmp_path / "job").mkdir()
        ready = recorder.stage(recorder.begin(), recorder.plan(), folder)[1]
        staged = snapshot(folder), repr(ready)
        with pytest.raises(CheckError, match="`import helper` fails with ValueError: <withheld>"):
            check_job(recorder, *ready).raise_if_failed()
        assert check_job(recorder, *ready, may_differ=True).outcome == "passed"
    assert (snapshot(folder), repr(ready)) == staged


@pytest.mark.parametrize(
    ("option", "cause"), [("--on=slurm", "every job gets a preflight anyway"), ("--each", "--each")]
)
def test_options_that_do_not_go_with_it_are_refused(empty, option, cause):
    assert cause in empty.fails(2, "validate", "--preflight", option)
