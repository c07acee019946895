import shlex
from pathlib import Path

import pytest

import trackeval
from tests.kit.project import (
    PIPELINES,
    cli,
    cli_json,
    imported,
    modules_imported_by,
    paint,
    paired_runs,
    weights,
    write_policy,
)
from trackeval import TrackevalError

FLOOR = {"metric": "accuracy", "min": 0.5}


def gate(*checks, candidate="new", baseline="old", **policy):
    return trackeval.gate(candidate, {"checks": list(checks), **policy}, baseline=baseline)


@pytest.mark.slow
def test_the_fashion_checkpoints(shared, fashion_images):
    for name in ("leakyrelu", "tanh", "swish"):
        checkpoint = shared / f"fashion-mnist/FashionMNIST_{name}.tar"
        settings = ["track=none", f"load.args.activation={name}"]
        trackeval.run(
            PIPELINES / "fashion.yaml",
            settings,
            checkpoint=checkpoint,
            data=fashion_images,
            out=name,
        )
    policy = write_policy({"metric": "accuracy", "max_regression": 0.005})

    passed = cli_json("gate", "leakyrelu", "--baseline", "tanh", "--policy", policy)
    failed = cli_json("gate", "tanh", "--baseline", "leakyrelu", "--policy", policy, code=3)
    unsure = cli_json("gate", "swish", "--baseline", "leakyrelu", "--policy", policy, code=4)

    assert [each["verdict"] for each in (passed, failed, unsure)] == [
        "pass",
        "fail",
        "inconclusive",
    ]
    (check,) = passed["checks"]
    assert (check["candidate"], check["baseline"]) == (0.8892, 0.8759)
    assert check["difference"] == pytest.approx(0.0133)
    assert check["interval"] == pytest.approx([0.009, 0.018], abs=5e-4)
    assert unsure["checks"][0]["samples_needed"] > 10_000
    worse, near = cli_json("compare", "leakyrelu", "tanh", "swish")["comparisons"]
    assert [(each["broken"], each["fixed"]) for each in (worse, near)] == [(414, 281), (259, 240)]
    assert {"name": "args.activation", "baseline": "leakyrelu", "candidate": "tanh"} in worse[
        "differences"
    ]
    example = cli_json(
        "gate", "leakyrelu", "--baseline", "tanh", "--policy", PIPELINES / "policy.yaml"
    )
    assert example["verdict"] == "pass"


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [  # The difference is -0.04, with the bounds -0.05348 and -0.02800.
        ({"max_regression": 0.054}, "pass"),
        ({"max_regression": 0.053}, "inconclusive"),
        ({"max_regression": 0.029}, "inconclusive"),
        ({"max_regression": 0.027}, "fail"),
        ({"max_regression": 0.04, "method": "point"}, "pass"),
        ({"max_regression": 0.039, "method": "point"}, "fail"),
        ({"max_regression": 0.04, "inconclusive": "warn"}, "pass"),
        ({"max_regression": 0.027, "inconclusive": "warn"}, "fail"),
        ({"max_regression": 0.027, "level": "warn"}, "pass"),
        ({"min": 0.95}, "pass"),
        ({"min": 0.951}, "fail"),
        ({"min": 0.9, "max": 0.949}, "fail"),
    ],
)
def test_each_rule_at_its_edge(rule, verdict):
    paired_runs(10, 50, 1000)
    found = gate(FLOOR, {"metric": "accuracy", **rule})
    assert (found.verdict, bool(found)) == (verdict, verdict == "pass")


def test_a_required_improvement_and_what_would_settle_it():
    paired_runs(60, 20, 2000)  # The bounds are 0.01288 and 0.02770.
    margins = (0.012, 0.015, 0.028)
    found = gate(*({"metric": "accuracy", "min_improvement": margin} for margin in margins))

    assert [check["verdict"] for check in found.checks] == ["pass", "inconclusive", "fail"]
    assert found.verdict == "fail"
    assert found.checks[1]["margin_that_would_pass"] == -0.012
    assert 8000 < found.checks[1]["samples_needed"] < 11_000


def test_lower_is_better_for_the_loss():
    for name, extra in (("old", 0), ("new", 0.1)):
        rows = [(n, n % 2, n % 2, n % 7 / 7 + extra) for n in range(2000)]
        imported(name, rows, "id,label,prediction,loss")
    check = {"metric": "loss", "max_regression": 0.05}

    worse = gate(check)
    assert (worse.verdict, worse.checks[0]["difference"]) == ("fail", pytest.approx(0.1))
    assert gate(check, candidate="old", baseline="new").verdict == "pass"


def sliced_runs(broken_at_site_0):
    for name, broken in (("old", 0), ("new", broken_at_site_0)):
        rows = [(n, "ab"[n % 2], "ab"[(n + (n < broken)) % 2], n // 100) for n in range(2000)]
        imported(name, rows, "id,label,prediction,site", "summarize.slices=site")


def test_a_named_slice_and_every_value_of_a_column():
    sliced_runs(7)
    rule = {"metric": "accuracy", "max_regression": 0.03}
    named, each, both = gate(
        rule | {"slice": {"site": 0}},
        rule | {"slice": "site"},
        FLOOR | {"slice": {"site": 0, "label": "a"}},
    ).checks

    # Alone the drop is proven; as the worst of twenty values it is not, and only warns.
    assert (named["verdict"], named["samples"], named["candidate"]) == ("fail", 100, 0.93)
    assert (each["verdict"], each["value"], each["blocking"]) == ("inconclusive", "0", False)
    assert [value["verdict"] for value in each["values"][1:]] == ["pass"] * 19
    assert both["candidate"] == 46 / 50
    assert gate(rule | {"slice": "site", "inconclusive": "block"}).verdict == "inconclusive"
    moved = trackeval.compare("old", "new").slices[0]
    assert (moved["column"], moved["value"], moved["difference"]) == (
        "site",
        "0",
        pytest.approx(-0.07),
    )


def test_a_proven_failure_in_one_value_blocks():
    sliced_runs(20)
    assert gate({"metric": "accuracy", "max_regression": 0.03, "slice": "site"}).verdict == "fail"


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ({"metric": "loss", "max": 1}, "records lack"),
        ({"metric": "roc_auc", "min": 0, "slice": {"label": "a"}}, "no finite value"),
        ({"metric": "roc_auc", "max_regression": 0.9, "slice": {"label": "a"}}, "undefined"),
        ({"metric": "accuracy", "min": 0, "slice": {"label": "c"}}, "no sample has label = c"),
        ({"metric": "throughput", "min": 0}, "no finite value"),
    ],
)
def test_whatever_is_missing_fails(check, reason):
    for name in ("old", "new"):
        imported(name, [(1, "a", "a", 0.9), (2, "b", "b", 0.8)], "id,label,prediction,confidence")
    found = gate(check)
    assert found.verdict == "fail" and reason in found.checks[0]["reason"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "checks is required"),
        ("checks: []", "pass every model"),
        ("checks: [{metric: accuracy, min: 0.5, level: warn}]", "pass every model"),
        ("checks:\n  - {metric: accuracy}", "line 2.*min or max"),
        ("checks:\n  - {metric: accuracy, minimum: 0.5}", "line 2.*unknown key"),
        ("checks: [{metric: accuracy, min: .nan}]", "number"),
        ("checks: [{metric: accuracy, max_regression: inf}]", "finite"),
        ("checks: [{metric: accuracy, max_regression: 2}]", "share from 0 to 1"),
        ("checks: [{metric: acuracy, min: 0.5}]", "Did you mean 'accuracy'"),
        ("checks: [{metric: top5_accuracy, min: 0.5}]", "always 1"),
        ("checks: [{metric: accuracy, min: 0.5, slice: lable}]", "Did you mean 'label'"),
        ("confidence: 95\nchecks: [{metric: accuracy, min: 5e-1}]", "line 1: confidence"),
    ],
)
def test_an_invalid_policy_is_wrong_usage(text, message):
    paired_runs(0, 0, 4)
    Path("policy.yaml").write_text(text)
    with pytest.raises(TrackevalError, match=message) as caught:
        trackeval.gate("new", "policy.yaml", baseline="old")
    assert caught.value.exit_code == 2


def test_baselines_that_are_absent():
    paired_runs(0, 0, 4)
    relative = {"metric": "accuracy", "max_regression": 0.1}
    arguments = ("gate", "new", "--policy", write_policy(FLOOR, relative))

    cli(*arguments, code=2)
    cli(*arguments, "--baseline", "absent", code=1)
    checks = cli_json(*arguments, "--allow-no-baseline")["checks"]
    assert [check["verdict"] for check in checks] == ["pass", "skipped"]
    write_policy(relative)
    assert "must decide" in cli(*arguments, "--allow-no-baseline", code=2).stderr


def test_the_limit_that_is_asked_for_suits_the_task():
    imported("new", [(1, "a b", "a c")], "id,reference,prediction", "task=speech-recognition")
    policy = write_policy({"metric": "wer", "max_regression": 0.1})
    error = cli_json("gate", "new", "--policy", policy, "--allow-no-baseline", code=2)["error"]
    assert "{metric: wer, max: LIMIT}" in error


def test_an_imported_baseline_is_not_offered_to_be_scored_again(project):
    rows = project.run(out="new").records().to_pylist()
    rows = [(row["id"], row["label_name"], row["label_name"]) for row in rows]
    imported("old", rows[1:])
    policy = write_policy({"metric": "accuracy", "max_regression": 0.1})
    error = cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=1)["error"]
    assert "has no weights to score again" in error and "--reevaluate" not in error

    imported("whole", rows)
    (check,) = gate({"metric": "latency_p50_ms", "max_regression": 1}, baseline="whole").checks
    assert check["verdict"] == "inconclusive" and "no weights to time" in check["reason"]


def test_bounds_stay_within_what_a_metric_can_do_and_decide_as_before():
    for name, said in (("good", "a,b"), ("bad", "b")):
        rows = [(1, "a,b", said), (2, "a", "a")]
        imported(name, rows, "id,labels,prediction", "task=multi-label")
    low, high = trackeval.compare("good", "bad").metrics["f1_micro"]["interval"]
    assert low == -1 < 0 < high <= 1

    for name, said in (("old", (1, 2, 3, 4)), ("new", (2, 1, 4, 3))):
        rows = [(n, n, value) for n, value in enumerate(said)]
        imported(name, rows, "id,label,prediction", "task=regression")
    # A correlation falls by at most 2, but nothing about these four samples is proven.
    (check,) = gate({"metric": "pearson", "max_regression": 2.01}).checks
    assert (check["interval"][0], check["verdict"]) == (-2, "inconclusive")


def test_a_perfect_baseline_on_few_samples_may_still_be_the_worse_model():
    paired_runs(0, 0, 20)
    # Tango's bound without discordant pairs is z² / (n + z²).
    bound = 1.96**2 / (20 + 1.96**2)
    assert f"-{bound:.4f} to +{bound:.4f}" in cli("compare", "old", "new").stdout


def test_a_comparison_that_a_skipped_sample_prevents_says_so(project):
    project.run(out="old")
    Path("val/red/0.png").write_text("damaged")
    project.run("data.on_error=skip", out="new")
    with pytest.raises(TrackevalError, match=r"new\S* skipped 1 unreadable sample"):
        gate({"metric": "accuracy", "max_regression": 0.5})


def test_limited_skipping_and_unfinished_runs_do_not_pass(project):
    limited = project.run("data.limit=6")
    Path("val/red/broken.png").touch()
    skipping = project.run("data.on_error=skip")
    with pytest.raises(TrackevalError):
        project.run(out="failed")

    for run, allow in ((limited, {"partial": True}), (skipping, {"skipped": 1})):
        refused = gate(FLOOR, candidate=run, baseline=None)
        assert refused.verdict == "fail" and "allow." in refused.objections[0]
        assert gate(FLOOR, candidate=run, baseline=None, allow=allow).passed
    with pytest.raises(TrackevalError, match="is failed"):
        gate(FLOOR, candidate="failed", baseline=None)


def test_throughput_and_size(project):
    checks = [("parameters", "max", 12), ("parameters", "max", 11), ("model_size_mb", "max", 48e-6)]
    checks += [("throughput", "min", 1e-3), ("throughput", "min", 1e9)]
    found = gate(
        *({"metric": m, key: x} for m, key, x in checks), candidate=project.run(), baseline=None
    )
    assert [check["verdict"] for check in found.checks] == ["pass", "fail", "pass", "pass", "fail"]


def test_pairing_is_by_id_and_by_class_name(project):
    native = project.run()
    rows = [(r["id"], r["label_name"], r["label_name"]) for r in native.records().to_pylist()]
    perfect = imported("perfect", rows[::-1])
    assert perfect.classes != native.classes

    found = trackeval.compare(native, perfect)
    assert (found.fixed, found.broken, found.metrics["f1_macro"]["candidate"]) == (1, 0, 1.0)
    assert found.metrics["f1_macro"]["baseline"] == pytest.approx((6 / 7 + 1 + 6 / 7) / 3)
    assert "loss" not in found.metrics and "Only ids and labels" in found.notes[0]
    assert "1 fixed, 0 broken" in cli("compare", native.path, "perfect").stdout


def test_the_verdict_does_not_depend_on_row_order():
    rows = [(n, n % 4, n % 4 if n % 9 else 0) for n in range(400)]
    imported("old", [(n, label, label) for n, label, _ in rows])
    imported("new", rows)
    imported("reversed", rows[::-1])
    check = {"metric": "f1_macro", "max_regression": 0.1}
    assert gate(check).checks == gate(check, candidate="reversed").checks


def test_runs_that_are_not_comparable_say_what_differs(project):
    first = project.run()
    paint(project.root / "val/red/0.png", (250, 0, 0))
    repainted = project.run()
    paint(project.root / "val/red/new.png", "red")
    grown = project.run()
    relabelled = imported("other", [(i, "red", "red") for i in first.records()["id"].to_pylist()])

    for other, message in [
        (repainted, r"content of 1 sample.*red/0\.png"),
        (grown, r"1 sample id.*only in the candidate.*red/new\.png"),
        (relabelled, "labels of 6 sample"),
    ]:
        with pytest.raises(TrackevalError, match=message) as caught:
            trackeval.compare(first, other)
        assert caught.value.exit_code == 1


def test_the_printed_reevaluation_scores_the_baseline_with_its_own_recipe(project):
    swapped = weights() | {"head.weight": weights()["head.weight"].flip(0)}
    project.save({"model": weights(-1), "ema": swapped}, "old.pt")
    project.run(
        "data.classes=[blue, green, red]", "load.weights=ema", checkpoint="old.pt", out="old"
    )
    paint(project.root / "val/green/new.png", "green")
    project.run(out="new")
    policy = write_policy({"metric": "accuracy", "max_regression": 0.3})

    error = cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=1)["error"]
    found = cli_json(*shlex.split(error.partition(": trackeval ")[2]))

    assert (found["checks"][0]["baseline"], found["checks"][0]["difference"]) == (10 / 11, 0)
    assert [each["name"] for each in found["differences"]] == ["classes"]


@pytest.mark.slow
def test_deciding_imports_neither_torch_nor_a_tracker():
    paired_runs(1, 1, 100)
    policy = write_policy(FLOOR, {"metric": "accuracy", "max_regression": 0.2})
    for arguments in (
        ["gate", "new", "--baseline", "old", "--policy", policy],
        ["compare", "old", "new"],
        ["report", "new", "--baseline", "old", "--out", "r.html"],
    ):
        assert not {"torch", "mlflow", "wandb"} & modules_imported_by(*arguments)


def test_a_slice_holds_every_spelling_of_its_value(project):
    sites = ["Z\u00fcrich", "Zu\u0308rich"]
    rows = [f"val/red/0.png,red,{sites[0]}", f"val/red/odd.png,Red,{sites[1]}"]
    Path("val.csv").write_text("\n".join(["path,label,site", *rows]))
    run = project.run("summarize.slices=site", data="val.csv")

    assert run.to_dict()["slices"]["site"][sites[0]]["samples"] == 2
    for wanted in ({"label": "red"}, {"site": sites[0]}, {"site": sites[1]}, "site"):
        policy = {"checks": [{"metric": "accuracy", "slice": wanted, "min": 0.9}]}
        (check,) = trackeval.gate(run, policy).checks
        assert (check["samples"], check["candidate"]) == (2, 0.5)


@pytest.mark.parametrize(
    "row", [("cafe\u0301", "\u00e9", "\u00e9"), ("caf\u00e9", "e\u0301", "\u00e9")]
)
def test_ids_or_labels_that_only_look_alike_are_explained(row):
    old, new = imported("old", [("caf\u00e9", "\u00e9", "\u00e9")]), imported("new", [row])
    with pytest.raises(trackeval.TrackevalError, match="encoding of their accents"):
        trackeval.compare(old, new)
