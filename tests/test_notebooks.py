import html
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import trackeval
from tests.kit.project import PIPELINES, imported

NOTEBOOKS = PIPELINES.with_name("notebooks")


@pytest.mark.slow
def test_the_notebooks_run_from_top_to_bottom_and_show_what_they_say(monkeypatch, tmp_path):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    shutil.copy(NOTEBOOKS / "digits.py", ".")
    books = [nbformat.read(path, 4) for path in sorted(NOTEBOOKS.glob("*.ipynb"))]
    # One kernel, emptied between the notebooks, imports torch only once.
    cells = [c for book in books for c in [nbformat.v4.new_code_cell("%reset -f"), *book.cells]]
    NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name="python3").execute()

    first, refused, training, suite, detector, answers = (
        str([output.get("data") for cell in book.cells for output in cell.get("outputs", [])])
        for book in books
    )
    assert "597 samples" in first and "<table>" in first and "data:image/jpeg" in first
    assert ">FAIL</b>" in refused and "(worst: eight)" in refused and "image/png" in refused
    assert ">PASS</b>" in training and "<svg" in training
    assert ">FAIL</b>" in suite and "shifted" in suite
    assert ">FAIL</b>" in detector and "map_50" in detector and "data:image/jpeg" in detector
    assert ">PASS</b>" in answers and "exact_match" in answers and "user: " in answers
    assert ">FAIL</b>" in answers and "accuracy_norm" in answers


def test_results_show_their_numbers_and_keep_names_as_text():
    name = "<img src=x onerror=alert(1)>"
    old = imported("old", [(n, name, name) for n in range(10)] + [(10, "b", "b")])
    new = imported(
        "<i>new", [(n, name, "b" if n < 4 else name) for n in range(10)] + [(10, "b", "b")]
    )
    check = {"metric": "accuracy", "slice": {"label": name}, "max_regression": 0.01}
    verdict = trackeval.gate(new, {"checks": [check]}, baseline=old)

    for result, figure in [
        (new, "0.6364"),
        (trackeval.compare(old, new), "-0.3636"),
        (verdict, "-0.4000"),
    ]:
        shown = result._repr_html_()
        assert f"<td>{figure}</td>" in shown and html.escape(name) in shown
        assert "<img" not in shown and "<i>" not in shown


def test_an_unfinished_run_shows_its_status_and_no_metrics(project):
    path = project.run().path / "run.json"
    path.write_text(path.read_text().replace('"complete"', '"running"'))
    shown = trackeval.open_run(Path(path).parent)._repr_html_()
    assert "interrupted" in shown and "accuracy" not in shown
