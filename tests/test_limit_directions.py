"""A check whose only limit is on its metric's good side would pass the worst model."""

from pathlib import Path

import pytest

import trackeval
from tests.kit.project import cli, cli_json, imported, paired_runs, write_policy

CEILING, FLOOR = {"metric": "accuracy", "max": 0.9}, {"metric": "accuracy", "min": 0.1}


def refusal(*checks, run="new"):
    return cli_json("gate", run, "--baseline", run, "--policy", write_policy(*checks), code=2)[
        "error"
    ]


def test_a_floor_on_an_error_rate_is_refused_with_its_line_and_the_remedy():
    imported("new", [(1, "a b c", "x y z")], "id,reference,prediction", "task=speech-recognition")
    Path("policy.yaml").write_text("checks:\n- {metric: cer, max: 1}\n- {metric: wer, min: 0.1}")
    error = cli_json("gate", "new", "--policy", "policy.yaml", code=2)["error"]
    assert "policy.yaml, line 3" in error and "wer, which is better when lower" in error
    assert "Write `max: 0.1`" in error

    cli("gate", "new", "--policy", write_policy({"metric": "wer", "max": 0.1}), code=3)


@pytest.mark.parametrize(
    "check",
    [
        CEILING,
        CEILING | {"slice": "label"},
        CEILING | {"metric": "recall", "per_class": True},
        CEILING | {"metric": "recall", "slice": {"label": "a"}},
        CEILING | {"metric": "throughput"},
        CEILING | {"metric": "agreement"},
        *(
            FLOOR | {"metric": name}
            for name in ("loss", "broken", "probability_difference", "latency_p95_ms", "parameters")
        ),
    ],
    ids=str,
)
def test_every_kind_of_metric_has_its_direction(check):
    imported("new", [(name, name, name) for name in "abc"])
    assert f"Write `{'min' if 'max' in check else 'max'}: " in refusal(check)


def test_a_range_is_allowed_in_one_check_or_in_two():
    paired_runs(0, 2, 10)  # The accuracies are 1 and 0.8.
    for checks in ([FLOOR | CEILING], [FLOOR, CEILING]):
        verdicts = [trackeval.gate(run, {"checks": checks}).verdict for run in ("new", "old")]
        assert verdicts == ["pass", "fail"]
    assert trackeval.gate("old", {"checks": [FLOOR, CEILING | {"level": "warn"}]}).passed


@pytest.mark.parametrize(
    "other", [{"level": "warn"}, {"slice": {"label": "0"}}, {"set": "a"}, {"metric": "f1"}], ids=str
)
def test_a_limit_that_does_not_hold_the_same_score_makes_no_range(other):
    paired_runs(0, 2, 10)
    assert "checks[1] has only `max: 0.9`" in refusal(FLOOR | other, CEILING)


def test_an_imported_score_has_a_direction_only_if_that_is_known():
    rows = [(n, n % 2, n % 3, n % 4) for n in range(12)]
    imported("new", rows, "id,correct,oddness,cost", "task=scores")
    for limit in ({"min": 0.5}, {"max": 1.5}):
        assert trackeval.gate("new", {"checks": [{"metric": "oddness"} | limit]}).passed
    assert "data.lower_is_better" in refusal({"metric": "cost", "min": 0.5})


@pytest.mark.parametrize("flags", [(), ("--dry-run",), ("--stop-early",)])
def test_a_run_is_refused_before_its_first_sample(project, flags):
    policy = write_policy({"metric": "loss", "min": 0.1})
    done = cli("run", project.pipeline, "--policy", policy, "--out", "out", *flags, code=2)
    assert "Write `max: 0.1`" in " ".join(done.stderr.split()) and not Path("out").exists()


def test_a_custom_metric_has_the_direction_that_it_states(project):
    Path("own.py").write_text(
        "from trackeval import Metric\n"
        "worst = Metric('worst', ['loss'], higher_is_better=False,\n"
        "    compute=lambda records, weights: records['loss'][weights > 0].max())\n"
    )
    run = project.run("summarize.metrics=[own.py:worst]", out="new")
    floor = {"metric": "worst", "min": 0.1}
    assert "higher_is_better" in refusal(floor)
    assert "Write `max: 0.1`" in refusal(floor | {"metric": "own.py:worst"})
    assert trackeval.gate(run, {"checks": [floor, {"metric": "own.py:worst", "max": 9}]}).passed
