"""Reports, in a real browser."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from markdown_it import MarkdownIt

import trackeval
from tests.kit import generation, reports
from tests.kit.project import cli, cli_json, imported, paint, paired_runs, weights, write_policy

HOSTILE = '<img src=x onerror="document.title=1"> | **b** [l](http://x) @team `c`\n# h'
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 700}
AGAINST = ("new", "--baseline", "old")
# The texts that reach beyond the screen or a box that clips them, and numbers that are torn apart.
CUT_OFF = """() => {
  const found = [], range = document.createRange();
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const parent = node.parentElement, text = node.data.trim();
    if (!text || !parent.checkVisibility()) continue;
    range.selectNodeContents(node);
    const own = range.getBoundingClientRect(), lines = range.getClientRects().length;
    let isCut = own.left < -1 || own.right > innerWidth + 1;
    isCut ||= /^[-+]?[\\d.,]+$/.test(text) && parent.matches("td") && lines > 1;
    for (let box = parent; box; box = box.parentElement) {
      if (getComputedStyle(box).overflow === "visible") continue;
      const { left, right, bottom } = box.getBoundingClientRect();
      isCut ||= own.left < left - 1 || own.right > right + 1;
      isCut ||= own.bottom > bottom + 1 && !box.matches("dialog");
    }
    if (isCut && own.width) found.push(text);
  }
  return document.documentElement.scrollWidth > innerWidth ? [...found, "the page"] : found;
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(browser):
    pages, problems = [], []

    def open_page(path, **options):
        pages.append(page := browser.new_page(**options))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(Path(path).absolute().as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not problems


def assert_whole(page, name=None):
    """With TRACKEVAL_TEST_SCREENSHOTS, also save what was seen in that folder."""
    for size in (PHONE, LAPTOP):
        page.set_viewport_size(size)
        assert page.evaluate(CUT_OFF) == []
        if name and (folder := os.environ.get("TRACKEVAL_TEST_SCREENSHOTS")):
            is_whole = not page.locator("dialog[open]").count()
            page.screenshot(path=f"{folder}/{name}-{size['width']}.png", full_page=is_whole)


def unfold(page):
    page.evaluate("""() => {
      for (const each of document.querySelectorAll("details")) each.open = true;
      for (const each of document.querySelectorAll(".more")) each.click();
    }""")


def shown(page):
    return page.locator(".gallery .sample:visible .id").all_inner_texts()


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


@pytest.fixture
def refused(project):
    """A model that always answers `blue` breaks three red and three green images."""
    project.run(out="old")
    project.save(weights(0) | {"head.bias": torch.tensor([0, 0, 1.0])})
    project.run(out="new")
    policy = write_policy(
        {"metric": "accuracy", "min": 0.1}, {"metric": "accuracy", "max_regression": 0.05}
    )
    return ("report", "new", "--baseline", "old", "--policy", policy, "--out")


def test_the_page_tells_the_verdict_and_shows_the_broken_samples(refused, visit):
    assert cli_json(*refused, "report.html")["verdict"] == "fail"
    page = visit("report.html", viewport=PHONE)

    reason = "accuracy fell from 0.9000 to 0.3000, but the policy's rule is: worse by at most 0.05."
    assert texts(page, "h1, .reason") == ["FAIL Do not ship this model.", reason]
    candidate, baseline, data, changes, step = texts(page, ".banner dd")
    assert (candidate, baseline) == ("model.pt (new)", "model.pt (old)")
    assert data.startswith("10 samples of ") and changes.startswith("6 broken, 0 fixed")
    banner = page.locator(".banner").bounding_box()
    assert banner["y"] + banner["height"] < PHONE["height"]
    assert step == "Look for the cause in the changes and samples below."
    step = step.replace("below", "of the HTML report")
    cli(*refused, "report.md")
    for text in (Path("report.md").read_text(), cli("gate", *refused[1:-1], code=3).stdout):
        assert all(words in text for words in ("Do not ship this model.", reason, step))
        assert "10 samples of " in text

    bar, margin, zero = (
        page.locator(f".difference.fail .{part}").bounding_box()
        for part in ("range", "margin", "axis")
    )
    assert bar["x"] + bar["width"] < margin["x"] < zero["x"]
    assert (
        page.eval_on_selector_all(".sample img", "all => all.map(i => i.naturalWidth)") == [4] * 6
    )
    page.select_option("[name=class]", label="green")
    assert shown(page) == [f"green/{n}.png" for n in range(3)]

    again = cli_json(*shlex.split(page.locator("pre").first.text_content())[1:])
    assert again["metrics"] == cli_json("show", "new")["metrics"]


@pytest.mark.slow
@pytest.mark.parametrize("task", reports.TASKS)
def test_each_task_shows_what_changed_and_its_samples(task, visit):
    known = reports.TASKS[task]()
    cli("report", *AGAINST, "--out", "report.html")
    page = visit("report.html")
    assert_whole(page, task)
    unfold(page)
    assert_whole(page)

    if known.change:
        assert texts(page, "#counts b")[:2] == ["3", "1"]
        assert texts(page, ".commonest.broken li")[0] == f"{known.change} 3 times"
        page.click("#counts .pass")
        assert [name[-2:] for name in shown(page)] == ["11"]
        page.locator(".commonest.broken .link").first.click()
        assert [name[-1] for name in shown(page)] == ["0", "1", "2"]
    else:
        page.locator(".commonest .link").first.click()
        assert shown(page)
        page.locator("#counts button:enabled").first.click()
    if known.weakest:
        first = texts(page, "#classes tbody tr:first-child td")
        assert (first[0], first[-1]) == (known.weakest, "worse")
        page.click("#counts .pass")
        page.locator("#classes .link").first.click()
        assert len(shown(page)) == 3

    page.select_option("[name=state]", label="both")
    ids = shown(page)
    page.locator(".gallery .sample:visible").first.click()
    assert {each: texts(page, f"dialog {each}") for each in known.marks} == known.marks
    assert {each: page.locator(f"dialog {each}").count() for each in known.counts} == known.counts
    for clip in page.locator("dialog audio").all():
        assert clip.evaluate("clip => clip.play().then(() => clip.duration)") > 0
    assert_whole(page, f"{task}-sample")
    page.keyboard.press("ArrowRight")
    assert texts(page, "dialog .id") == [ids[1]]
    page.keyboard.press("Escape")
    assert not page.is_visible("dialog")

    own = visit("new/report.html")
    assert shown(own)
    unfold(own)
    assert_whole(own, f"{task}-alone")


def changes_and_samples(page):
    """Each change in the broken samples, with the ids that choosing it shows."""
    found = {}
    unfold(page)
    for link in page.locator(".commonest.broken .link").all():
        link.click()
        page.evaluate("document.querySelector('.rest').click()")
        found[link.inner_text()] = set(page.locator(".sample:not([hidden]) .id").all_inner_texts())
    return found


def records_of_both(task):
    reports.TASKS[task]()
    cli("report", *AGAINST, "--out", "report.html")
    return (pd.read_parquet(f"{name}/records").set_index("id") for name in ("old", "new"))


@pytest.mark.slow
def test_a_language_models_passages_are_sorted_by_how_far_their_loss_rose(visit):
    old, new = records_of_both("language-modeling")
    sizes = ["under 1%", "1% to 10%", "10% to 50%", "over 50%"]
    rises = pd.cut(new.nll / old.nll, [1, 1.01, 1.1, 1.5, np.inf], labels=sizes).dropna()
    expected = {f"a passage's loss rose by {x}": set(rises.index[rises == x]) for x in set(rises)}
    assert changes_and_samples(visit("report.html")) == expected != {}


@pytest.mark.slow
def test_similar_pairs_are_sorted_by_their_score_and_the_way_they_moved(visit):
    old, new = records_of_both("similarity")
    truth, before, after = new.label.rank(), old.prediction.rank(), new.prediction.rank()
    thirds, expected = pd.qcut(truth, 3, ["low", "middling", "high"]), {}
    for name in new.index[(after - truth).abs() > (before - truth).abs()]:
        way = "more" if after[name] > before[name] else "less"
        change = f"a pair with a {thirds[name]} score was ranked as {way} similar"
        expected.setdefault(change, set()).add(name)
    assert changes_and_samples(visit("report.html")) == expected != {}


@pytest.mark.slow
def test_a_length_is_neither_better_nor_worse_and_a_hash_is_not_shown(visit):
    """The new model can only end at once, and has another configuration."""
    generation.save("old-model")
    shutil.copytree("old-model", "new-model")
    for name in ("config.json", "generation_config.json"):
        settings = json.loads((path := Path("new-model", name)).read_text())
        path.write_text(json.dumps(settings | {"eos_token_id": list(range(1, 20))}))
    metrics = "summarize.metrics=[exact_match,output_tokens]"
    for name in ("old", "new"):
        generation.evaluate(generation.prompts(), metrics, checkpoint=f"{name}-model", out=name)
    cli("report", *AGAINST, "--out", "report.html")

    page = visit("report.html")
    word = page.locator("#metrics tr", has_text="output_tokens").locator(".word")
    assert word.inner_text().startswith("lower")
    colour = "each => getComputedStyle(each).color"
    assert word.evaluate(colour) == page.locator("body").evaluate(colour)
    assert "Also differs: the checkpoint's configuration or tokenizer" in texts(page, "#metrics p")
    assert "v1:" not in page.inner_text("#metrics")
    assert_whole(page, "length")
    for limit in ({"min": 0.5}, {"max": 99}):
        verdict = trackeval.gate("new", {"checks": [{"metric": "output_tokens"} | limit]})
        assert verdict.checks[0]["verdict"] == "pass"


def test_a_box_lies_where_it_is_on_the_photo_at_any_size(visit):
    reports.detection()
    cli("report", *AGAINST, "--out", "report.html")
    page = visit("report.html", viewport=LAPTOP)
    page.locator(".sample").first.press("Enter")
    widths = []
    for key in "14":
        page.keyboard.press(key)
        pane = page.locator("dialog [data-caption=Labelled]")
        photo, box, name = (
            pane.locator(each).first.evaluate("each => each.getBoundingClientRect().toJSON()")
            for each in ("use", "rect", ".name")
        )
        place = (box["x"] - photo["x"], box["y"] - photo["y"], box["width"], box["height"])
        assert np.array(place) * 320 / photo["width"] == pytest.approx(reports.BALL["bbox"], abs=2)
        assert name["height"] > 14
        widths.append(photo["width"])
    assert widths[1] > 1.5 * widths[0] and page.locator("dialog .pane:visible").count() == 1


def test_slices_filter_and_survive_back_print_and_the_dark(visit):
    reports.classification()
    cli("report", *AGAINST, "--out", "report.html")
    page = visit("report.html", color_scheme="dark")
    assert texts(page, "#slices tbody tr") == [
        "site = s0 6 0.5000 1.0000 -0.5000 worse",
        "site = s1 6 1.0000 0.8333 +0.1667 better",
    ]
    page.click("#slices >> text=site = s1")
    assert shown(page) == ["11"]
    page.goto(Path("old/report.html").absolute().as_uri())
    page.go_back()
    page.wait_for_timeout(50)
    assert shown(page) == (["11"] if page.input_value("[name=slice]") else ["0", "1", "2"])

    def brightness():
        return int(
            page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]
        )

    assert brightness() < 50
    page.pdf()
    page.emulate_media(media="print")
    assert brightness() > 200 and page.is_visible("#provenance table")
    assert_whole(page)
    page.evaluate("document.querySelector('.samples').style = 'height: 9px; overflow: auto'")
    assert "Expected" in page.evaluate(CUT_OFF)


def test_a_margin_is_offered_only_if_it_would_pass_the_whole_policy():
    paired_runs(fixed=8, broken=10, samples=200)
    unsure = {"metric": "accuracy", "max_regression": 0.01}

    def said(*checks, code):
        return cli("gate", *AGAINST, "--policy", write_policy(*checks), code=code).stdout

    alone = said(unsure, code=4)
    assert "Do not ship this model yet." in alone and "It would pass with max_regression" in alone
    assert "It would pass" not in said(unsure, unsure | {"max_regression": 0.02}, code=4)
    assert "It would pass" not in said(unsure, {"metric": "accuracy", "min": 0.99}, code=3)
    assert "This model may ship." in said(unsure | {"max_regression": 0.2}, code=0)


def test_a_failing_suite_leads_to_the_set_that_failed(project, visit):
    for name in ("blues", "unchecked"):
        for number in range(3):
            paint(Path(name, f"blue/{number}.png"), "blue")
    sets = "sets={blues: {source: blues}, unchecked: {source: unchecked}, all: {source: val}}"
    project.pipeline.write_text(project.pipeline.read_text().replace("  source: val\n", ""))
    project.run(sets, out="old")
    project.save(weights(0) | {"head.bias": torch.tensor([0, 0, 1.0])})
    project.run(sets, out="new")
    floors = [{"metric": "accuracy", "min": 0.8, "set": name} for name in ("blues", "all")]
    cli("report", *AGAINST, "--policy", write_policy(*floors), "--out", "report.html")

    page = visit("report.html")
    assert texts(page, "#sets td:nth-child(-n+2)") == [
        *("all", "fail", "blues", "pass", "unchecked", "not checked")
    ]
    assert_whole(page, "suite")
    assert len(shown(page)) == 6 and not page.is_visible("#set-1-metrics")
    page.click("#sets >> text=blues")
    assert "1.0000" in page.inner_text("#set-1-metrics")
    assert 0 <= page.locator("#set-1 > summary").bounding_box()["y"] < LAPTOP["height"]
    page.click("#set-0-classes >> text=green")
    assert len(shown(page)) == 3
    unfold(page)
    assert_whole(page)


def test_a_long_trend_begins_with_the_champion_and_shows_its_numbers(visit):
    reports.write_long_trend("trend.html")
    page = visit("trend.html")
    assert texts(page, "body > :first-child h1") == ["champion is version 35"]
    assert texts(page, ".holder dd")[2:] == [
        "accuracy 0.8750 (0.8650 to 0.8850) on 5,000 samples",
        "5 refused",
    ]
    rows = texts(page, ".scores tbody tr")
    assert len(rows) == 40 and rows[5] == "version 35 (champion) promoted 0.8750 0.1250 0.8550"
    assert_whole(page, "trend")


def test_an_import_finds_its_images_by_id_and_keeps_its_digest():
    reports.classification()
    plain = cli_json("import", "new.csv", "--out", "plain")
    assert plain["data"]["digest"] == cli_json("show", "new")["data"]["digest"]
    paint(Path("photos/0.png"), "red", (40, 40))
    cli("report", "new", "--out", "report.html")
    assert Path("report.html").read_text().count("<img") == 2

    Path("photos/1.png").unlink()
    assert "1 sample(s) have no image" in cli("import", "new.csv", "data.images=photos").output
    paint(Path("others/x.png"), "red")
    for folder, words in (("others", "named like an id (0, 1, 2)"), ("none", "no such folder")):
        assert words in cli_json("import", "new.csv", f"data.images={folder}", code=2)["error"]


def test_a_changed_image_is_not_shown_as_the_one_evaluated(refused, project, visit):
    paint(project.root / "val/red/0.png", "green")
    cli(*refused, "report.html")
    assert visit("report.html").locator(".sample img").count() == 5


def test_a_change_too_small_for_four_digits_is_given_by_its_size():
    for name, off in (("old", 5), ("new", 5.00002)):
        rows = "".join(f"{n},{n},{n + off}\n" for n in range(4))
        Path(f"{name}.csv").write_text("id,target,prediction\n" + rows)
        cli("import", f"{name}.csv", "task=regression", "track=none", "--out", name)
    policy = write_policy({"metric": "mae", "max_regression": 1e-5, "method": "point"})
    shown = cli("gate", "new", "--baseline", "old", "--policy", policy, code=3).stdout
    assert "mae rose by 2.0e-05, to 5.0000, but" in shown


def test_every_run_has_its_own_report(project, visit):
    page = visit(project.run().path / "report.html")
    assert "accuracy 0.9000" in page.inner_text("#verdict")
    assert "red/odd.png" in page.inner_text("#samples")


def test_names_and_text_stay_text(visit):
    header = "id,label,prediction,text"
    imported("old", [(HOSTILE, HOSTILE, HOSTILE, HOSTILE), (2, "b", "b", "")], header)
    imported("new", [(HOSTILE, HOSTILE, "b", HOSTILE), (2, "b", HOSTILE, "")], header)
    policy = write_policy(
        {"metric": "accuracy", "slice": "label", "min": 0.5},
        {"metric": "accuracy", "slice": {"label": HOSTILE}, "min": 0.5},
    )
    for name in ("report.html", "report.md"):
        cli("report", "new", "--baseline", "old", "--policy", policy, "--out", name)

    page = visit("report.html")
    assert page.locator("img").count() == 0 and page.title() != "1"
    page.select_option("[name=class]", index=1)
    assert len(shown(page)) == 1
    assert HOSTILE.split("\n")[0] in page.inner_text(".sample:visible")

    Path("markdown.html").write_text(
        MarkdownIt().enable("table").render(Path("report.md").read_text()), "utf-8-sig"
    )
    rendered = visit("markdown.html")
    assert rendered.locator("img, a, h1, td strong, td code").count() == 0
    assert "| **b** [l](" in rendered.text_content("body") and "@team" not in rendered.text_content(
        "body"
    )


@pytest.mark.slow
def test_a_thousand_classes_and_fifty_thousand_samples_stay_small(visit):
    random = np.random.default_rng(0)
    labels = np.arange(50_000) % 1000
    for name in ("old", "new"):
        predictions = np.where(
            random.random(50_000) < 0.75, labels, random.integers(1000, size=50_000)
        )
        rows = [
            (n, f"class {a}", f"class {b}")
            for n, (a, b) in enumerate(zip(labels, predictions, strict=True))
        ]
        imported(name, rows, "id,label,prediction", "summarize.metrics=[accuracy]")
    policy = write_policy({"metric": "accuracy", "slice": "label", "max_regression": 0.01})
    for name, limit in (("report.html", 500_000), ("report.md", 10_000)):
        cli("report", "new", "--baseline", "old", "--policy", policy, "--out", name)
        assert Path(name).stat().st_size < limit
    wrong = (labels != predictions).sum()
    assert f" of the {wrong:,} wrong samples.</p>" in Path("new/report.html").read_text()
    page = visit("report.html")
    for kind in (".commonest", "#classes"):
        page.locator(f"{kind} .link").nth(4).click()
        assert len(shown(page)) > 1


@pytest.mark.slow
def test_long_texts_stay_whole_within_the_limit_of_size():
    text = "word " * 20_000 + "end"
    for name, answer in (("old", "a"), ("new", "b")):
        rows = [(n, "ab"[n > 150], answer, f"{n} {text}") for n in range(160)]
        imported(name, rows, "id,label,prediction,text")
    cli("report", *AGAINST, "--out", "report.html")
    page = Path("report.html").read_text()
    assert len(page) < 10_000_000 and page.count(text) == page.count("<figure") > 50
