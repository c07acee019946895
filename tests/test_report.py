"""Reports, in a real browser."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt

from tests.kit.project import cli, cli_json, imported, paint, weights, write_policy

HOSTILE = '<img src=x onerror="document.title=1"> | **b** [l](http://x) @team `c`\n# h'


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


def test_the_page_tells_the_verdict_in_order_and_shows_the_broken_samples(refused, visit):
    assert cli_json(*refused, "report.html")["verdict"] == "fail"
    page = visit("report.html")

    sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
    assert sections == [
        "verdict",
        "checks",
        "differences",
        "counts",
        "slices",
        "samples",
        "confusion",
        "calibration",
        "provenance",
        "reproduce",
    ]
    assert "FAIL" in page.inner_text("#verdict") and "-0.6000" in page.inner_text("#verdict")
    assert page.inner_text("#counts").split()[3:7] == ["0", "fixed", "6", "broken"]
    bar, margin, zero = (
        page.locator(f".difference.fail .{part}").bounding_box()
        for part in ("range", "margin", "axis")
    )
    assert bar["x"] + bar["width"] < margin["x"] < zero["x"]
    assert (
        page.eval_on_selector_all(".sample img", "all => all.map(i => i.naturalWidth)") == [4] * 6
    )
    page.select_option("#class-filter", "green")
    assert [text.split()[-1] for text in page.locator(".sample:visible").all_inner_texts()] == [
        f"green/{n}.png" for n in range(3)
    ]

    again = cli_json(*shlex.split(page.locator("pre").first.inner_text())[1:])
    assert again["metrics"] == cli_json("show", "new")["metrics"]


@pytest.mark.slow
def test_light_dark_and_a_phone(refused, visit):
    cli(*refused, "report.html")
    pages = [
        visit("report.html", color_scheme=scheme, viewport={"width": 360, "height": 700})
        for scheme in ("light", "dark")
    ]
    light, dark = (
        int(p.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
        for p in pages
    )
    assert light > 200 > 50 > dark
    assert pages[0].evaluate("document.documentElement.scrollWidth") == 360


def test_a_changed_image_is_not_shown_as_the_one_evaluated(refused, project, visit):
    paint(project.root / "val/red/0.png", "green")
    cli(*refused, "report.html")
    assert visit("report.html").locator(".sample img").count() == 5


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
    page.select_option("#class-filter", index=1)
    assert page.locator(".sample:visible").count() == 1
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
def test_a_thousand_classes_and_fifty_thousand_samples_stay_small():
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
    for name, limit in (("report.html", 100_000), ("report.md", 10_000)):
        cli("report", "new", "--baseline", "old", "--policy", policy, "--out", name)
        assert Path(name).stat().st_size < limit
