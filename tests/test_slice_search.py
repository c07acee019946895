"""Slices that nobody named, and how far a model agrees with its baseline."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import trackeval
from benchmarks import slice_search as simulated
from tests.kit.project import cli, cli_json, imported, weights, write_policy, wrong_usage

AUTO = {"metric": "accuracy", "slice": "auto", "max_regression": 0.05}
TOTAL = {"metric": "accuracy", "max_regression": 0.03}
ROWS = np.arange(4000)


def runs(fallen, **columns):
    """The new model loses half of the rows `fallen`, and fixes as many elsewhere."""
    old = ROWS % 7 > 0
    broken = old & fallen & (np.random.default_rng(0).random(len(ROWS)) < 0.5)
    fixed = np.isin(
        ROWS, np.random.default_rng(1).permutation(ROWS[~old & ~fallen])[: broken.sum()]
    )
    for name, right in (("old", old), ("new", old & ~broken | fixed)):
        rows = zip(ROWS, ROWS % 2, (ROWS + ~right) % 2, *columns.values(), strict=True)
        imported(name, rows, ",".join(["id", "label", "prediction", *columns]))
    return old[fallen].mean(), (old & ~broken)[fallen].mean()


def gate(*checks, code, **policy):
    policy = write_policy(*checks, **policy)
    return cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=code)


def test_a_fall_at_night_under_a_flat_total_is_named_and_blocks_if_asked():
    night = ROWS % 19 == 3
    before, after = runs(night, light=np.where(night, "night", "day"), site=ROWS % 3)
    said = f"light = night ({before:.4f} → {after:.4f}, 211 samples)"

    assert gate(TOTAL, code=0)["concerns"] == [f"accuracy is proven worse on {said}."]
    assert said in cli("compare", "old", "new").stdout
    total, check = gate(TOTAL, AUTO, code=3)["checks"]
    assert (total["difference"], check["value"]) == (0, "light = night")
    assert check["difference"] == pytest.approx(after - before)
    gate(AUTO | {"max_regression": 0.5}, code=0)
    cli("report", "new", "--baseline", "old", "--policy", write_policy(AUTO), "--out", "r.md")
    assert "accuracy on light = night fell from" in Path("r.md").read_text().replace("\\", "")


def test_numbers_are_searched_in_ranges():
    age = np.random.default_rng(2).uniform(20, 80, len(ROWS)).round(2)
    runs(age > 77, age=np.where(ROWS == 5, "", age))
    low, high = map(float, gate(AUTO, code=3)["checks"][0]["value"].split(" = ")[1].split(" to "))
    assert 76 < low < 78 and high == 80

    slices = cli_json("summarize", "new", "summarize.slices=age")["slices"]["age"]
    assert sorted(each["samples"] for each in slices.values())[:2] == [1, pytest.approx(400, abs=3)]
    assert len(gate(AUTO | {"slice": "age"}, code=3)["checks"][0]["values"]) == 11


def test_a_fall_that_only_a_pair_of_columns_shows():
    light, camera = np.random.default_rng(2).integers(5, size=(2, len(ROWS)))
    runs((light == 1) & (camera == 3), light=light, camera=camera)
    (check,) = gate(AUTO | {"max_regression": 0.15}, code=3)["checks"]
    assert [each["value"] for each in check["values"]] == ["light = 1 and camera = 3"]


@pytest.mark.parametrize(
    ("odd", "found"),
    [("привет мир", "script = Cyrillic"), ("a much longer text", "text length = 23")],
)
def test_a_texts_length_and_script_are_searched(odd, found):
    fallen = ROWS % 19 == 3
    runs(
        fallen,
        text=[f"{odd if is_odd else 'hello moon'} {n:04}" for n, is_odd in enumerate(fallen)],
    )
    assert gate(AUTO, code=3)["checks"][0]["value"] == found


def test_a_slice_of_few_groups_proves_nothing():
    video = ROWS // 100
    runs(video < 2, weather=np.where(video < 2, "fog", "sun"), video=video)
    assert gate(AUTO, code=3, group="none")["checks"][0]["value"] == "weather = fog"
    for group in ("video", None):
        assert "proven worse" not in str(gate(AUTO, code=0, group=group)["concerns"])


def test_a_class_has_the_margin_of_the_check_on_each_class():
    runs(ROWS % 6 == 1)
    assert gate(AUTO, code=3)["checks"][0]["value"] == "label = 1"
    gate(AUTO, AUTO | {"slice": "label", "max_regression": 0.3}, code=0)


def test_a_metric_that_is_no_mean_is_searched_too():
    random, night = np.random.default_rng(0), ROWS % 10 == 3
    for name, more in (("old", 0), ("new", 2 * night)):
        predictions = ROWS % 9 + random.normal(0, 1 + more, len(ROWS))
        rows = zip(ROWS, ROWS % 9, predictions, night, strict=True)
        imported(name, rows, "id,label,prediction,night", "task=regression")
    (check,) = gate(AUTO | {"metric": "rmse", "max_regression": 0.5}, code=3)["checks"]
    assert check["value"] == "night = True" and check["difference"] == pytest.approx(2, abs=0.3)


def test_a_search_with_nothing_to_slice_on_cannot_pass_by_itself():
    for name in ("old", "new"):
        imported(name, [(n, n % 2) for n in range(500)], "id,correct", "task=scores")
    check = AUTO | {"metric": "correct"}
    assert "No check could have blocked" in gate(check, code=4)["objections"][0]
    gate(check, TOTAL | {"metric": "correct"}, code=0)
    with wrong_usage("`slice: auto` blocks on a proven fall"):
        trackeval.gate("new", {"checks": [{"metric": "correct", "slice": "auto", "min": 0.5}]})


@pytest.mark.parametrize("scenario", simulated.SCENARIOS[:3], ids=lambda each: each.name)
def test_a_short_simulation_of_false_alarms(scenario):
    reported, _, slices = scenario.rates(20)
    assert (
        slices > 300 and stats.binomtest(round(20 * reported), 20, 0.065, "greater").pvalue > 0.05
    )


AGREES = {"metric": "agreement", "min": 0.99}


def test_another_seed_with_the_same_accuracy_does_not_pass_for_an_export():
    for name, wrong in (("old", range(37)), ("new", range(37, 74))):
        imported(name, [(n, n % 2, (n + (n in wrong)) % 2) for n in range(600)])
    gate(TOTAL, code=0)
    (check,) = gate(AGREES, code=3)["checks"]
    assert check["candidate"] == trackeval.compare("old", "new").agreement == (600 - 74) / 600
    assert (
        "lack"
        in gate({"metric": "probability_difference", "max": 1}, code=3)["checks"][0]["reason"]
    )
    with wrong_usage("takes only `min`"):
        trackeval.gate("new", {"checks": [TOTAL | {"metric": "agreement"}]}, baseline="old")


def test_the_largest_difference_in_probability(project):
    project.run(out="old"), project.run(checkpoint=project.save(weights(2.1), "b.pt"), out="new")
    expected = np.diff([np.exp(scale) / (np.exp(scale) + 2) for scale in (2, 2.1)])[0]
    close = {"metric": "probability_difference", "max": 0.01}
    agreement, difference = gate(AGREES, close, code=3)["checks"]
    assert (agreement["verdict"], difference["verdict"]) == ("pass", "fail")
    assert difference["candidate"] == pytest.approx(expected, abs=1e-6)
    assert "100.00% of the answers are equal" in cli("compare", "old", "new").stdout


def test_scores_without_answers_have_no_agreement():
    for name in ("old", "new"):
        imported(name, [(n, n % 2, "") for n in range(50)], "id,correct,response", "task=scores")
    assert "lack what agreement needs" in gate(AGREES, code=3)["checks"][0]["reason"]
