"""Groups, the best of many, and what a verdict says of its own bounds."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from scipy import stats

import trackeval
from benchmarks import gate_in_use as simulated
from tests.kit.project import (
    cli,
    cli_json,
    imported,
    paint,
    paired_runs,
    weights,
    write_policy,
    wrong_usage,
)
from tests.kit.scoring import Sampling, tango

MARGIN = {"metric": "accuracy", "max_regression": 0.03}
FLOOR = {"metric": "accuracy", "min": 0.1}


def gate(*checks, **policy):
    return trackeval.gate("new", {"checks": list(checks), **policy}, baseline="old")


def videos(column="video", *overrides, frames=20, names=("old", "new")):
    """Of 100 videos the old model misses 0 to 4 whole, and the new one 5 to 10."""
    for name, missed in zip(names, (range(5), range(5, 11)), strict=True):
        rows = [
            (f"{video}-{frame}", video % 2, (video + (video in missed)) % 2, video in missed, video)
            for video in range(100)
            for frame in range(frames)
        ]
        rows = [(*row[:3], 0.1 + row[3], row[4]) for row in rows]
        imported(name, rows, f"id,label,prediction,loss,{column}", *overrides)


def test_frames_that_are_all_alike_count_as_their_videos():
    videos()
    by_row, by_video = gate(MARGIN, group="none"), gate(MARGIN, group="video")

    assert (by_row.verdict, by_video.verdict) == ("pass", "inconclusive")
    (check,) = by_video.checks
    assert (check["groups"], check["effective_samples"]) == (100, pytest.approx(100, rel=0.02))
    assert check["interval"] == pytest.approx(tango(5, 6, 100, 0.95), abs=1e-3)
    assert "looks like" not in " ".join(by_row.notes + by_video.notes)
    text = cli(
        "gate", "new", "--baseline", "old", "--policy", write_policy(MARGIN, group="video"), code=4
    )
    assert "only 100 group(s)" in text.stdout


@pytest.mark.parametrize("column", ["video", "lot"])
def test_a_group_that_nobody_declared_gives_the_more_cautious_verdict(column):
    videos(column)
    found = gate(MARGIN)
    assert (found.verdict, found.group, found.doubts) == ("inconclusive", column, [])
    assert found.checks == gate(MARGIN, group=column).checks
    assert f"`group: {column}`" in found.notes[-1] and "`group: none`" in found.notes[-1]
    # By rows this is proven to fail, and by videos it is not.
    strict = {"metric": "accuracy", "min_improvement": 0.02}
    assert (gate(strict).verdict, gate(strict, group=column).verdict) == ("fail", "inconclusive")


def test_a_policy_can_say_that_declared_groups_are_none():
    videos("video", "data.group=video")
    found = gate(MARGIN, group="none")
    assert (found.verdict, found.group) == ("pass", None)
    assert found.checks[0]["interval"] == pytest.approx(tango(100, 120, 2000, 0.95))


@pytest.mark.parametrize("metric", ["accuracy", "loss", "f1_macro"])
def test_every_kind_of_metric_has_the_intervals_of_one_row_for_each_group(metric):
    videos("video", "data.group=video")
    videos(frames=1, names=("old-1", "new-1"))

    grouped, single = (trackeval.compare(f"old{end}", f"new{end}") for end in ("", "-1"))
    assert grouped.metrics[metric]["interval"] == pytest.approx(
        single.metrics[metric]["interval"], abs=0.015
    )
    grouped, single = (trackeval.open_run(name).intervals[metric] for name in ("new", "new-1"))
    assert grouped == pytest.approx(single, abs=0.01)


def test_a_stored_run_is_grouped_by_summarizing_it_again():
    videos()
    again = cli_json("summarize", "new", "data.group=video")
    expected = stats.binomtest(94, 100).proportion_ci(method="wilson")
    assert again["intervals"]["accuracy"] == pytest.approx(list(expected), abs=1e-3)
    assert again["groups"] == 100


def test_a_misspelt_group_is_named(project):
    videos()
    with wrong_usage("no column 'vidoe' to group by. Did you mean 'video'"):
        gate(MARGIN, group="vidoe")
    with wrong_usage("to group by"):
        project.run("data.group=patient")


def test_equal_content_is_one_group_unasked(project):
    once = project.run(out="once").intervals["accuracy"]
    for path in list(Path("val").glob("*/*.png")):
        for copy in range(4):
            path.with_stem(f"{path.stem}-{copy}").write_bytes(path.read_bytes())
    run = project.run(out="new")
    project.run(out="old")

    assert (run.samples, run.to_dict()["groups"]) == (50, 10)
    assert run.intervals["accuracy"] == pytest.approx(once, abs=0.02)
    found = gate(MARGIN | {"max_regression": 0.1})
    assert found.checks[0]["interval"] == pytest.approx(tango(0, 0, 10, 0.95), abs=0.01)
    assert found.verdict == "inconclusive" and "40 sample(s) are duplicates" in found.notes[-1]


def test_empty_cells_and_other_spellings_of_a_group():
    names = ["Zo\u00eb", "Zoe\u0308", " Zo\u00eb ", "", "", "Al"]
    rows = [(n, n % 2, n % 2, name) for n, name in enumerate(names)]
    run = imported("new", rows, "id,label,prediction,Patient", "data.group=patient")
    assert run.to_dict()["groups"] == 4


def test_a_column_of_independent_rows_is_no_group():
    random = np.random.default_rng(0)
    for name in ("old", "new"):
        rows = [(n, n % 2, (n + (random.random() < 0.1)) % 2, n // 20) for n in range(2000)]
        imported(name, rows, "id,label,prediction,patient")
    assert "looks like" not in " ".join(gate(MARGIN).notes)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=7, max_size=30))
def test_a_draw_of_groups_takes_whole_groups(rows):
    groups, kinds = np.array(rows).T
    sampling = Sampling.of(groups)
    draws = np.array(list(sampling.resamples(kinds, 400)))
    assert draws.mean(0) == pytest.approx(np.bincount(kinds), abs=0.15 * len(rows))
    by_group = np.array(list(sampling.resamples(sampling.groups, 5))) / sampling.sizes
    assert (by_group % 1 == 0).all() and (by_group.sum(1) == sampling.count).all()


@pytest.mark.slow
@pytest.mark.parametrize("scenario", simulated.GROUPED[:-1], ids=lambda each: each.name)
def test_a_short_simulation_with_groups(scenario):
    passes = round(200 * scenario.passes(30, simulated.MARGIN, 200))
    assert stats.binomtest(passes, 200, 0.065, "greater").pvalue > 0.05


@pytest.mark.slow
def test_short_simulations_of_power_selection_and_drift():
    assert simulated.GROUPED[0].passes(100, 0, 200) > 0.7
    assert simulated.best_of_sweep(20, 0, 0.02, 1, 200) > 0.4
    assert simulated.best_of_sweep(20, 0, 0.02, 20, 200) < 0.09
    losses, limit = simulated.sinking(500, lambda check: check.has_margin and not check.slice, 60)
    assert (losses <= limit + 1e-9).mean() >= 0.9


def test_candidates_move_the_bound_that_passes_and_not_the_other():
    paired_runs(10, 50, 1000)
    rule = MARGIN | {"max_regression": 0.055}
    alone, among = gate(rule), gate(rule, candidates=20)

    assert (alone.verdict, among.verdict, among.candidates) == ("pass", "inconclusive", 20)
    expected = tango(10, 50, 1000, 1 - 0.05 / 20)[0], tango(10, 50, 1000, 0.95)[1]
    assert among.checks[0]["interval"] == pytest.approx(expected)
    assert gate(rule, candidates="auto").verdict == "pass"


def test_a_sweep_records_its_size_with_each_run(project):
    for scale in (1, 2, 3):
        project.save(weights(scale), f"e{scale}.pt")
    cli("sweep", project.pipeline, "e[12].pt", "--out", "sweep")
    cli("sweep", project.pipeline, "e3.pt", "--out", "sweep")
    Path("sweep/e1").rename("new")
    project.run(out="old")
    rule = MARGIN | {"max_regression": 0.25}

    unasked, alone = gate(rule), gate(rule, candidates=1)
    assert (unasked.verdict, unasked.candidates, alone.verdict) == ("inconclusive", 3, "pass")
    assert "the sweep tried 3" in alone.notes[-1] and "sweep" not in " ".join(unasked.notes)
    derived = cli_json("summarize", "new")["path"]
    policy = {"candidates": "auto", "checks": [FLOOR]}
    assert trackeval.gate(derived, policy).candidates == 3


def classes(sizes, missed_before, missed_after):
    for name, missed in (("old", missed_before), ("new", missed_after)):
        rows = [
            (f"{label}{n}", label, "ab"[label == "a"] if n < missed.get(label, 0) else label)
            for label, size in sizes.items()
            for n in range(size)
        ]
        imported(name, rows)


def test_a_class_that_fell_or_is_too_small_stands_at_the_top_of_a_pass():
    sizes = {"a": 5000, "b": 5000, "fell": 500, "rare": 10}
    classes(sizes, {"a": 100, "fell": 21, "rare": 1}, {"a": 30, "fell": 90, "rare": 4})
    policy = write_policy(MARGIN)
    arguments = ("new", "--baseline", "old", "--policy", policy)

    found = cli_json("gate", *arguments)
    worse, small = found["concerns"]
    assert "proven worse on label = fell (0.9580 → 0.8200, 500 samples)." in worse
    assert "too few samples to tell on label = rare (0.9000 → 0.6000, 10 samples)." in small
    for name in ("r.md", "r.html"):
        cli("report", *arguments, "--out", name)
    texts = [cli("gate", *arguments).stdout, *(Path(n).read_text() for n in ("r.md", "r.html"))]
    for text in texts:
        assert max(text.index("fell"), text.index("rare")) < text.index("worse by at most")


def test_a_policy_that_could_block_nothing_does_not_pass():
    for name, wrong in (("old", 0), ("new", 1)):
        rows = [(n, n % 2, (n + wrong * (n > 0)) % 2, n // 5) for n in range(1000)]
        imported(name, rows, "id,label,prediction,patient")
    each = MARGIN | {"slice": "patient"}

    found = gate(each)
    assert (found.verdict, found.exit_code) == ("inconclusive", 4)
    assert "No check could have blocked" in found.objections[0]
    assert gate(each | {"slice": "label"}).verdict == "fail"
    beside = trackeval.gate("old", {"checks": [each, MARGIN]}, baseline="old")
    assert (beside.verdict, beside.objections) == ("pass", [])


def test_the_bounds_that_are_printed_are_those_that_decided():
    for name, broken in (("old", 0), ("new", 7)):
        rows = [(n, "ab"[n % 2], "ab"[(n + (n < broken)) % 2], n // 100) for n in range(2000)]
        imported(name, rows, "id,label,prediction,site", "summarize.slices=site")
    policy = write_policy(MARGIN, MARGIN | {"slice": "site"}, confidence=0.9, group="none")

    whole, each = cli_json("gate", "new", "--baseline", "old", "--policy", policy)["checks"]
    assert each["verdict"] == "inconclusive" and each["interval"][0] < -0.03 < each["interval"][1]
    assert each["interval"][1] == pytest.approx(tango(0, 7, 100, 1 - 0.1 / 20)[1])
    cli("report", "new", "--baseline", "old", "--policy", policy, "--out", "r.md")
    rows = [
        line
        for line in Path("r.md").read_text().splitlines()
        if re.match(r"\|.*\baccuracy\b", line)
    ]
    spans = {found for row in rows for found in re.findall(r"\S+ to \S+", row)}
    assert len(spans) == 2 and whole["interval"] == pytest.approx(tango(0, 7, 2000, 0.9))


def test_recall_on_each_label_is_that_of_the_class():
    classes({"a": 100, "b": 100, "c": 100}, {}, {"c": 40})
    for metric in ("recall", "recall_macro"):
        (check,) = gate({"metric": metric, "slice": "label", "min": 0.9}).checks
        assert (check["value"], check["candidate"], check["verdict"]) == ("c", 0.6, "fail")
    assert gate({"metric": "recall", "slice": {"label": "a"}, "min": 1}).passed
    with wrong_usage("false positives.*metric: recall"):
        gate({"metric": "f1_macro", "slice": "label", "min": 0.9})


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_identical_runs_at_a_margin_of_zero_need_no_impossible_number_of_samples(metric):
    for name in ("old", "new"):
        imported(name, [(n, n % 2, n % 2, n % 7) for n in range(6000)], "id,label,prediction,loss")
    policy = write_policy({"metric": metric, "max_regression": 0})
    arguments = ("gate", "new", "--baseline", "old", "--policy", policy)
    assert cli_json(*arguments, code=4)["checks"][0]["samples_needed"] is None
    assert "no number of samples settles" in cli(*arguments, code=4).stdout


def init(project, data="val"):
    settings = ("load.architecture=net.py:Net", "data.classes=[red, green, blue]", "track=none")
    cli("init", "model.pt", data, *settings, "data.preprocess={resize: none, mean: 0, std: 1}")
    return [YAML(typ="safe").load(Path(name)) for name in ("pipeline.yaml", "policy.yaml")]


def test_init_writes_a_careful_policy_which_its_own_checkpoint_passes(project):
    rows = ["path,label,patient_id"]
    for n in range(300):
        paint(Path(f"many/{n}.png"), colour := ("red", "green", "blue")[n % 3])
        rows.append(f"many/{n}.png,{'red' if n % 15 == 1 else colour},p{n // 3}")
    Path("val.csv").write_text("\n".join(rows))

    pipeline, policy = init(project, "val.csv")

    floor, margin, best, each, search = policy["checks"]
    assert 280 / 300 - 0.06 < floor["min"] < 280 / 300 and policy["candidates"] == "auto"
    assert (best["against"], each["slice"], search["slice"]) == ("best", "label", "auto")
    assert margin["max_regression"] < best["max_regression"] < 0.2
    assert pipeline["data"]["group"] == "patient_id"
    lines = Path("policy.yaml").read_text().splitlines()
    assert all("#" in lines[n - 1] for n, line in enumerate(lines) if line.startswith("  - "))
    arguments = ("run", "pipeline.yaml", "--policy", "policy.yaml")
    assert cli_json(*arguments, "--allow-no-baseline", "--out", "old")["groups"] == 100
    assert cli_json(*arguments, "--baseline", "old")["gate"]["group"] == "patient_id"
    assert not list(Path(".trackeval").glob("runs/*/"))[1:]


def test_init_sets_no_floor_by_a_checkpoint_that_only_guesses(project):
    project.save(weights(0))
    floor = init(project)[1]["checks"][0]
    assert floor["min"] == 0.67 and "GUESS" in Path("policy.yaml").read_text()
