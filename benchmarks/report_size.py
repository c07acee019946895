"""How large a report on 50,000 samples is, and how long Chromium takes to open it.

    python benchmarks/report_size.py [SAMPLES]

The photos are noise, which compresses worst. Opening lasts until the first frame after loading.
"""

import csv
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

SAMPLES = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
RANDOM = np.random.default_rng(0)


def trackeval(folder, *arguments):
    command = [sys.executable, "-m", "trackeval", *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def import_both(folder, header, rows, *overrides):
    for name in ("old", "new"):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows()])
        trackeval(folder, "import", f"{name}.csv", "--out", name, *overrides)


def photos(folder):
    (folder / "photos").mkdir()
    for n in range(SAMPLES):
        path = folder / f"photos/{n}.jpg"
        if n < 500:
            Image.fromarray(RANDOM.integers(256, size=(256, 256, 3), dtype=np.uint8)).save(path)
        else:
            path.hardlink_to(folder / f"photos/{n % 500}.jpg")

    def rows():
        labels = np.arange(SAMPLES) % 1000
        said = np.where(RANDOM.random(SAMPLES) < 0.75, labels, RANDOM.permutation(labels))
        return zip(range(SAMPLES), labels, said, strict=True)

    settings = ("data.images=photos", "summarize.metrics=[accuracy]")
    import_both(folder, ["id", "label", "prediction"], rows, *settings)


def transcripts(folder):
    truth = RANDOM.integers(5000, size=(SAMPLES, 20))

    def rows():
        said = np.where(RANDOM.random(truth.shape) < 0.9, truth, RANDOM.permutation(truth))
        for n, sides in enumerate(zip(truth.tolist(), said.tolist(), strict=True)):
            yield n, *(" ".join(f"w{word}" for word in side) for side in sides)

    settings = ("task=speech-recognition", "data.normalize=none", "summarize.metrics=[wer]")
    import_both(folder, ["id", "reference", "prediction"], rows, *settings)


def seconds_to_open(browser, path):
    page = browser.new_page()
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate(PAINTED)
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def main():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for make in (photos, transcripts):
            with tempfile.TemporaryDirectory() as name:
                make(folder := Path(name))
                start, page = time.perf_counter(), folder / "report.html"
                trackeval(folder, "report", "new", "--baseline", "old", "--out", page)
                written = time.perf_counter() - start
                opened = statistics.median(seconds_to_open(browser, page) for _ in range(5))
                size = page.stat().st_size / 1e6
                print(f"{make.__name__}: {size:.1f} MB, written in {written:.1f} s, ", end="")
                print(f"opened in {opened:.2f} s")


if __name__ == "__main__":
    main()
