"""Several series run at the same time, where that can change no verdict."""

import os
import signal

import pytest

from support import FIXED, PROOF, Workspace, finish, gpus, wait_for, write
from upstreamer.harness.shared import reaper
from upstreamer.validate.independence import is_independent
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.side_by_side import each_series
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series


def add_series(ws, upstream, name, body=PROOF, files=None, **keys):
    ws.start(upstream, ({"toy/__init__.py": FIXED, **(files or {})}, "Fix"), name=f"toy/{name}")
    view = Workspace(ws.root)
    view.toml = ws.root / f"patches/toy/{name}/series.toml"
    if {"pytest", "command"} & {*keys}:
        view.add_table(name, **{"ranks": 1, **keys})
    else:
        view.add_validation(body, name=name, **{"ranks": 1, **keys})


def context_of(ws):
    return Context.find(ws.root, lambda _message: None)


def independent(ws, name="toy/fix"):
    context = context_of(ws)
    series = load_series(context.workspace, name)
    return is_independent(context, series, series.settings.validation)


def test_a_series_that_could_meet_another_runs_alone(ws):
    settings = ws.toml.read_text()

    def is_alone(body=PROOF, **keys):
        ws.toml.write_text(settings)
        ws.add_validation(body, **keys)
        return not independent(ws)

    write(ws.root, {"validation/toy/helper.py": "import deeper", "validation/toy/harmless.py": ""})
    write(ws.root, {"validation/toy/deeper/__init__.py": "open('/dev/shm/x', 'w')"})
    assert not is_alone("import harmless", figure=[{"name": "loss"}], fails_with="deadlock")
    for body in (
        "import helper",
        "dist.init_process_group(init_method='tcp://node:29500')",
        "os.environ['MASTER_PORT'] = '29500'",
        "open(os.path.dirname(__file__) + 'out', 'w')",
        "open(os.environ['HOME'] + 'out', 'w')",
        "torch.multiprocessing.spawn(main)",
        "assert time.monotonic() < deadline",
    ):
        assert is_alone(body), body
    for keys in (
        {"once": True},
        {"stall": 30},
        {"timeout": 10},
        {"repeat": 5},
        {"fails_with": "Timed out"},
        {"figure": [{"name": "tps", "rtol": 0.1}]},
        {"args": ["--out=/data/run"]},
        {"env": {"OUT": "~/run"}},
        {"env": {"CUDA_VISIBLE_DEVICES": "0"}},
    ):
        assert is_alone(**keys), keys


def test_the_tests_that_pytest_names_are_read_from_the_tree(empty, upstream):
    files = {"tests/test_a.py": "", "tests/test_b.py": "import socket"}
    files |= {"more/conftest.py": "PORT = 5", "more/unit/test_c.py": ""}
    named = ["tests/test_a.py::test", "tests/test_b.py", "tests", "more/unit/test_c.py"]
    for number, path in enumerate(named):
        add_series(empty, upstream, f"s{number}", files=files, pytest=[path, "-k", "x"])
    assert [independent(empty, f"toy/s{n}") for n in range(4)] == [True, False, False, False]


def test_cores_and_gpus_limit_what_runs_together(empty, upstream, monkeypatch, tmp_path):
    """The work only notes where it ran. `a` cannot end until `b` has begun."""
    gpus.simulate_gpus(monkeypatch, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,0")  # two of one model, and one of another
    for name, ranks in {"a": 1, "b": 1, "c": 2}.items():
        add_series(empty, upstream, name, device="cuda", ranks=ranks)

    def work(_context, name, options):
        (tmp_path / name[-1]).touch()
        if name == "toy/a" and options.gpus:
            wait_for((tmp_path / "b").exists)
        return os.getpid() != command, options.gpus

    def shares(cores, jobs=None):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _pid: set(range(cores)))
        names = ["toy/a", "toy/b", "toy/c"]
        outcomes = each_series(context_of(empty), names, RunOptions(), work, print, jobs)
        return [outcome() for _, outcome in outcomes]

    command, alone = os.getpid(), (False, ())
    assert shares(cores=8) == shares(cores=1, jobs=3) == [(True, ("1",)), (True, ("2",)), alone]
    assert shares(cores=1) == shares(cores=8, jobs=1) == [alone] * 3


def meeting(upstream, folder, then=""):
    """Give the library a function that waits until the ranks of two series are running."""
    folder.mkdir()
    code = f"""
import os, time
def meet(name):
    open(f"{folder}/{{name}}", "w").close()
    while len(os.listdir("{folder}")) < 2:
        time.sleep(0.01)
    {then}
"""
    upstream.commit({"toy/meeting.py": code})


@pytest.mark.slow
def test_series_run_together_on_gpus_of_their_own(empty, upstream, monkeypatch, tmp_path):
    gpus.simulate_gpus(monkeypatch, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    meeting(upstream, tmp_path / "met")
    for name, ending in {"a": "", "b": "assert False"}.items():
        body = f"import torch, toy.meeting\ntoy.meeting.meet('{name}')\n{gpus.STARTS_CUDA}{ending}"
        add_series(empty, upstream, name, body, device="cuda", launcher="fork")
    add_series(empty, upstream, "c")
    (empty.root / "validation/toy/c.py").unlink()

    outcome = empty.run("run", "--jobs", 2)
    a, b, c = outcome.json["series"]
    assert [(row["name"], row["result"]) for row in (a, b)] == [
        ("toy/a", "proven"),
        ("toy/b", "failed"),
    ]
    assert (outcome.code, c["error"]["kind"]) == (2, "input")
    assert os.path.isfile(a["description"])
    assert "toy/b: b: after, on 1 rank" in outcome.err
    for row, gpu in ((a, 1), (b, 2)):
        with open(row["validations"][0]["after"]["logs"][0]) as log:
            assert f"sees {gpu} as 0" in log.read()
    assert sorted([*run["inputs"]["files"]] for run in empty.records()) == [
        ["validation/toy/a.py"],
        ["validation/toy/b.py"],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_every_series(empty, upstream, tmp_path, how):
    meeting(upstream, met := tmp_path / "met", then="time.sleep(1000)")
    for name in "ab":
        add_series(empty, upstream, name, f"import toy.meeting\ntoy.meeting.meet('{name}')")
    command = empty.spawn("validate", "--jobs", "2")
    wait_for(lambda: len(os.listdir(met)) == 2)
    started = reaper.descendants(command.pid)
    (os.killpg if how == signal.SIGINT else os.kill)(command.pid, how)
    outcome = finish(command)
    if how == signal.SIGINT:
        assert (outcome.code, outcome.error["kind"]) == (130, "interrupted")
        assert not any(map(reaper.is_alive, started))
    wait_for(lambda: not any(map(reaper.is_alive, started)))
    assert ("Traceback" in outcome.err, empty.records()) == (False, [])
