"""The shipped series on real releases. These tests download through the user's pip settings."""

import tomllib
from pathlib import Path

import pytest

from support import PROJECT, Workspace, replace

pytestmark = [pytest.mark.usefixtures("real_index"), pytest.mark.examples]
# Without an accelerator: the result, each verdict, and what the description must disclose.
EXPECTED = {
    "torchrec/empty-batch": (
        "proven",
        {"cpu": "fixed", "empty-lengths": "holds", "cuda": "skipped"},
        "Nothing here was tested on an accelerator",
    ),
    "torchtitan/ep-split-sync": (
        "proven",
        {"graph": "fixed", "trainer": "holds", "training": "skipped"},
        "removed it on purpose",
    ),
    "torchtitan/moe-router-grad": (
        "proven",
        {"cpu": "fixed", "score-before": "holds"},
        "Both runs also had a setup patch",
    ),
    "thunder/named-tensor-import": ("proven", {"cpu": "fixed"}, "has no attribute 'align_as'"),
    "thunder/dtensor-eager-reference": (
        "unproven",
        {"cpu": "holds", "cuda": "skipped"},
        "Stacked on",
    ),
    "mcore-bridge/cp-gather-grad": (
        "failed",
        {"cpu": "fixed", "replicated-loss": "regressed"},
        "**Superseded.**",
    ),
    "neuron/cross-entropy-wrapper": (
        "proven",
        {"simulated": "fixed", "trainium": "skipped", "trainium-plain": "skipped"},
        "Stand-in, not the real thing",
    ),
}


@pytest.fixture
def examples(tmp_path):
    workspace = Workspace(tmp_path / "examples")
    workspace.ok("init", "--examples")
    return workspace


def skip_if_out_of_reach(examples, name):
    if "version" not in examples.settings(name)["pin"]:
        applied = examples.run("apply", name)
        if applied.code == 4:
            pytest.skip(f"{name} cannot be reached: {applied.error['message']}")


def accelerator_validations():
    return [
        ("/".join(path.parts[-3:-1]), table["name"])
        for path in sorted(PROJECT.glob("patches/*/*/series.toml"))
        for table in tomllib.loads(path.read_text())["validation"]
        if table.get("device", "cpu") != "cpu"
    ]


def test_every_shipped_series_is_expected_here():
    shipped = PROJECT.glob("patches/*/*/series.toml")
    assert {"/".join(path.parts[-3:-1]) for path in shipped} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_shipped_series_gives_its_verdicts(examples, name):
    result, verdicts, disclosed = EXPECTED[name]
    skip_if_out_of_reach(examples, name)
    outcome = examples.run("run", name)
    assert "error" not in outcome.row, outcome.row["error"]
    assert (outcome.row["result"], outcome.verdicts) == (result, verdicts)
    description = Path(outcome.row["description"]).read_text()
    assert disclosed in description
    assert "written with an AI model" in description
    assert not examples.ok("export", name, "--check").row["changed"]


@pytest.mark.parametrize(("name", "validation"), accelerator_validations())
def test_an_accelerator_validation_passes_its_preflight(examples, name, validation):
    skip_if_out_of_reach(examples, name)
    found = examples.ok("validate", name, "--preflight", "--validation", validation).validation
    assert (found["preflight"], found["failures"]) == ("passed", [])
    if found["device"] == "cuda":  # Neuron's plugin cannot be imported without its runtime
        assert {"before", "after"} <= {line.partition(":")[0] for line in found["checked"]}, found


def test_the_trainer_guard_catches_a_patch_that_changes_the_loss(empty):
    name = "titan/peek"
    empty.ok("add", "titan", "--pypi", "torchtitan")
    empty.ok("new", name, "--pin", "0.3.0")
    shipped = Workspace(PROJECT).settings("torchtitan/ep-split-sync")  # to share its environment
    empty.set(name, torch=shipped["torch"], requirements=shipped["requirements"])
    checkout = Path(empty.ok("apply", name).row["checkout"])
    attention = checkout / "torchtitan/models/common/attention.py"
    replace(attention, "return q_idx >= kv_idx", "return q_idx + 1 >= kv_idx")
    empty.commit({}, "Let each token see the next", name)
    empty.ok("export", name)
    empty.ok("guard", name, "training.steps=2")

    outcome = empty.run("run", name)
    assert (outcome.code, outcome.verdicts) == (1, {"trainer": "regressed"})
    assert [outcome.validation[side]["status"] for side in ("before", "after")] == ["passed"] * 2
    assert "exact_loss" in outcome.validation["reason"]
    # Each stand-in that the script applied has its entry in the table, and so in the description.
    (log,) = empty.root.glob(".upstreamer/evidence/titan/peek/*/after/rank-0.log")
    disclosed = empty.settings(name)["validation"][0]["stand_ins"]
    assert log.read_text().count("stand-in: ") == len(disclosed)
    assert "PREMUL_SUM" in Path(outcome.row["description"]).read_text()


@pytest.mark.parametrize(
    ("name", "onto", "outcome", "finding", "reason"),
    [
        ("torchrec/empty-batch", "1.9.2", "clean", "needed", "the patches fix it"),
        ("torchrec/empty-batch", "1.5.1", "conflict", "still-fails", "were not tried"),
        ("torchtitan/ep-split-sync", "0.4.0", "clean", "unknown", "UnsafeScriptObjectError"),
        ("torchtitan/moe-router-grad", "0.3.0", "conflict", "unknown", "could not tell"),
        ("thunder/named-tensor-import", "nightly", "clean", "needed", "the patches fix it"),
    ],
)
def test_is_it_still_needed(examples, name, onto, outcome, finding, reason):
    row = examples.run("rebase", name, "--check", "--validate", "--onto", onto).row
    assert (row["outcome"], row["finding"]) == (outcome, finding), row["reason"]
    assert reason in row["reason"]
    assert [each["gone"] for each in row["conflicts"]] == [onto == "0.3.0"] * len(row["conflicts"])


def test_torchrecs_cpu_proof_does_not_exercise_the_first_patch(examples):
    hunks = examples.ok("ablate", "torchrec/empty-batch").row["hunks"]
    assert [(each["patch"][:4], each["needed"]) for each in hunks] == [
        ("0001", False),
        ("0002", True),
    ]
