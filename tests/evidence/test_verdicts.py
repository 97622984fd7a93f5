"""Every row of the verdict table, on real ranks."""

from pathlib import Path

import pytest

from support import GLOO, blamed, replace, stand_in, write

pytestmark = pytest.mark.slow


def test_a_crash_on_one_rank_is_fixed_and_its_peer_is_not_blamed(ws):
    body = """
        try:
            if RANK == 1 and not toy.FIXED:
                raise ValueError("the bug")
            total = torch.tensor([2.0 + 2 * RANK])
            dist.all_reduce(total)
            assert toy.mean(total, 2) == 3
        finally:
            dist.destroy_process_group()
            time.sleep(RANK)  # so the peer's error comes first
    """
    outcome = ws.validate(body, prelude=GLOO, fails_with="^ValueError: the bug")
    assert (outcome.code, outcome.row["result"]) == (0, "proven")
    before, after = outcome.validation["before"], outcome.validation["after"]
    assert outcome.validation["verdict"] == "fixed"
    assert blamed(before) == ("exception", [1], "ValueError: the bug")
    assert (before["status"], after["status"], after["cause"]) == ("failed", "passed", None)
    assert before["seconds"] > 1


@pytest.mark.parametrize(
    ("body", "keys", "verdict", "result", "code"),
    [
        ("assert not toy.FIXED", {}, "regressed", "failed", 1),
        ("assert not toy.FIXED", {"role": "guard"}, "regressed", "failed", 1),
        ("sys.exit(0)", {"role": "guard"}, "holds", "unproven", 4),
        ("assert toy.FIXED", {"role": "guard"}, "inconclusive", "failed", 1),
        ("pass", {}, "not-reproduced", "failed", 1),
        ("assert toy.FIXED and RANK == 0", {}, "still-failing", "failed", 1),
    ],
)
def test_roles_and_sides_give_the_verdict(ws, body, keys, verdict, result, code):
    outcome = ws.validate(body, **keys)
    assert (outcome.validation["verdict"], outcome.row["result"]) == (verdict, result)
    assert outcome.code == code


def test_fails_with_ignores_output_source_lines_and_earlier_exceptions(ws):
    body = """
        print("ValueError: the bug")
        try:
            raise ValueError("the bug")
        except ValueError:
            assert toy.FIXED, "something else"  # the bug
    """
    validation = ws.validate(body, fails_with="the bug").validation
    assert validation["verdict"] == "inconclusive"
    assert validation["before"]["cause"]["message"] == "AssertionError: something else"


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("os.kill(os.getpid(), 11)", "signal", "killed by SIGSEGV"),
        ("os._exit(3)", "exit", "exit code 3"),
        ("sys.exit('gave up')", "exit", "SystemExit: gave up"),
    ],
)
def test_a_rank_that_dies_without_a_traceback_is_the_cause(ws, fault, kind, message):
    validation = ws.validate(f"if RANK == 1 and not toy.FIXED: {fault}").validation
    assert validation["verdict"] == "fixed"
    assert blamed(validation["before"]) == (kind, [1], message)


@pytest.mark.parametrize(
    ("keys", "verdict"), [({}, "inconclusive"), ({"fails_with": "hang"}, "fixed")]
)
def test_a_timeout_counts_as_the_bug_only_where_declared(ws, keys, verdict):
    body = "if RANK and not toy.FIXED: time.sleep(600)"
    validation = ws.validate(body, timeout=1.5, **keys).validation
    assert validation["verdict"] == verdict
    assert validation["before"]["cause"]["kind"] == "hang"
    with open(validation["before"]["logs"][1]) as log:
        assert 'cpu.py", line 4' in log.read()


def test_stall_ends_a_silent_side_but_not_one_that_finishes_collectives(ws):
    body = """
        for _ in range(12):
            dist.barrier()
            time.sleep(0.25 if toy.FIXED else 600)
        dist.destroy_process_group()
    """
    validation = ws.validate(body, prelude=GLOO, stall=2, fails_with="hang").validation
    assert validation["verdict"] == "fixed"
    assert "stalled" in validation["before"]["cause"]["message"]


def test_a_missing_device_is_skipped_and_installs_nothing(ws):
    ws.add_validation(name="gpu", device="cuda", requirements=["not-on-any-index"])
    ws.add_validation(name="trn", device="neuron", ranks=4096)
    outcome = ws.run("validate")
    assert (outcome.code, outcome.row["result"]) == (4, "unproven")
    assert outcome.verdicts == {"gpu": "skipped", "trn": "skipped"}
    assert "needs 2 CUDA devices" in outcome.row["validations"][0]["reason"]


def test_gpus_that_torch_cannot_use_give_no_gpu_evidence(ws, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", "yes 'NVIDIA H100' | head -n 64")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    validation = ws.validate(device="cuda", ranks=64).validation
    assert validation["verdict"] == "skipped"
    assert "can use" in validation["reason"]
    assert "H100" not in ws.description()


def test_running_again_does_not_erase_a_failure(ws, tmp_path):
    body = f"assert toy.FIXED and os.path.exists({str(tmp_path / 'lucky')!r})"
    assert ws.validate(body).validation["verdict"] == "still-failing"
    (tmp_path / "lucky").touch()
    replace(ws.toml, 'name = "cpu"', 'name = "renamed"')
    validation = ws.run("validate").validation
    assert validation["verdict"] == "still-failing"
    assert (validation["after"]["failed"], validation["after"]["total"]) == (1, 2)
    assert "fails in 1 of 2 runs" in ws.description()


def test_a_later_failure_sets_the_description_aside(ws, monkeypatch):
    ws.add_validation("assert toy.FIXED and 'UNLUCKY' not in os.environ")
    description = Path(ws.ok("run").row["description"])
    monkeypatch.setenv("UNLUCKY", "1")
    assert ws.run("validate").row["result"] == "failed"
    assert not description.exists()


def test_a_series_with_no_patch_cannot_be_fixed_by_luck(started, tmp_path):
    mark = str(tmp_path / "mark")
    body = f"if not os.path.exists({mark!r}): os.mkdir({mark!r}); sys.exit(1)"
    validation = started.validate(body, ranks=1).validation
    assert validation["verdict"] == "inconclusive"
    assert "same code" in validation["reason"]


def test_a_side_that_cannot_be_launched_is_inconclusive(ws, tmp_path):
    write(tmp_path, {"site/sitecustomize.py": "import os; os._exit(9)"})
    validation = ws.validate(env={"PYTHONPATH": str(tmp_path / "site")}).validation
    assert validation["verdict"] == "inconclusive"
    assert (validation["before"]["status"], validation["before"]["cause"]["kind"]) == (
        "error",
        "launch",
    )


def test_one_series_failing_does_not_stop_the_others(ws):
    ws.add_validation()
    ws.ok("new", "toy/broken", "--pin", "main")
    ws.ok("new", "toy/retired", "--pin", "main")
    write(ws.root, {"patches/toy/broken/series.toml": "format = ["})
    retired = ws.root / "patches/toy/retired/series.toml"
    retired.write_text(retired.read_text().replace("active", "landed"))
    outcome = ws.run("run")
    broken, fix = outcome.json["series"]
    assert outcome.code == 2
    assert (broken["error"]["kind"], fix["result"]) == ("input", "proven")
    assert ws.run("validate", "toy/retired").row["result"] == "unproven"


def test_a_side_on_which_unittest_skips_everything_is_no_fix(ws):
    body = """
        class Test(unittest.TestCase):
            @unittest.skipIf(toy.FIXED, "hidden")
            def test(self):
                self.fail("the bug")
        unittest.main()
    """
    validation = ws.validate(body, prelude="import toy, unittest").validation
    assert (validation["verdict"], validation["before"]["status"]) == ("inconclusive", "failed")
    assert validation["before"]["cause"]["message"] == "AssertionError: the bug"
    assert validation["after"]["cause"]["kind"] == "no-test"


def test_a_device_that_no_rank_used_is_not_credited(ws, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "neuron-ls", """echo '[{"nc_count": 2}]'""")
    validation = ws.validate(device="neuron").validation
    assert (validation["verdict"], validation["after"]["cause"]["kind"]) == (
        "inconclusive",
        "device",
    )
    assert "Neuron" not in ws.description()
