import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import trackeval
from tests.kit import transformers as tiny
from tests.kit.probe import samples_of
from tests.kit.project import cli, cli_json, used
from trackeval import TrackevalError

CLEAN = "text,label\nNA,007\ncafé,null\n"
EXPECTED = {"text": ["NA", "café"], "label": ["007", "null"]}


def read(content):
    Path("table").write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = samples_of("table")
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        "text,label\nNA,007\n\ufefftext,label\ncafé,null\n",
        "Labels, final version\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"text"\t"label"\n"NA"\t"007"\n"café"\t"null"\n',
        gzip.compress(CLEAN.encode(), mtime=0),
        '{"text": "NA", "label": "007"}\n\n{"text": "café", "label": "null"}\n',
        pd.DataFrame(EXPECTED).to_parquet(),
    ],
    ids=lambda content: repr(content[:24]),
)
def test_a_table_as_people_save_it(content):
    assert read(content) == EXPECTED


def test_quotes_in_plain_tsv_are_text():
    table = read('text\tlabel\n"open\t0\nmiddle\t1\nclose"\t0\n"whole"\t1\n')
    assert table["text"] == ['"open', "middle", 'close"', '"whole"']


def test_quotes_around_a_comma_are_a_spreadsheets_only_if_every_comma_has_them():
    assert read('text\tlabel\n"a, b"\t0\n"c, d"\t1\n')["text"] == ["a, b", "c, d"]
    assert read('text\tlabel\n"a, b"\t0\nc, d\t1\n')["text"] == ['"a, b"', "c, d"]


def test_long_fields_and_unicode_line_separators():
    assert read(f"text,label\n{'x' * 140_000},1\n")["label"] == ["1"]
    line = json.dumps({"text": "a\u2028b", "label": 1}, ensure_ascii=False)
    assert read(line) == {"text": ["a\u2028b"], "label": ["1"]}


def test_quotes_that_could_enclose_several_tsv_lines_are_never_guessed_at_silently(caplog):
    assert read('text\tlabel\n"a\t0\nb"\t1\n')["text"] == ['"a', 'b"']
    assert "line 2: a quote opens here" in caplog.text
    # A quoted header shows that the file's writer quotes its cells.
    assert read('"text"\t"label"\n"a\t0\nb"\t1\n')["text"] == ["a\t0\nb"]


def test_a_trailing_tab_does_not_make_quotes_enclose_rows():
    table = read('text\tlabel\n"open\t0\t\n5" disk\t1\n')
    assert table["text"] == ['"open', '5" disk']


def test_json_as_other_programs_write_it():
    table = read('{"text": "cut \\ud83d", "label": NaN}\n{"text": "\\ud83d\\ude00", "x": 1}\n')
    assert table == {"text": ["cut \ufffd", "😀"], "label": ["", ""], "x": ["", "1"]}


def test_a_header_is_found_however_its_accents_are_encoded(project):
    Path("val/red/0.png").rename("a")
    Path("table").write_text("text,cate\u0301gorie\na,b\n", "utf-8")
    columns = "data.columns={input: text, label: Cat\u00e9gorie}"
    run = project.run(columns, "data.classes=[a, b, c]", data="table")
    assert "label cate\u0301gorie," in used(run)["columns"]


def import_losses(cells, code=0):
    rows = "".join(f"{n};a;a;{cell}\n" for n, cell in enumerate(cells))
    Path("table").write_text(f"id;label;prediction;loss\n{rows}")
    return cli_json("import", "table", code=code)


def losses(cells):
    return trackeval.open_run(import_losses(cells)["path"]).records()["loss"].to_pylist()


@pytest.mark.parametrize("cells", [["0,25", "1,234"], ["0.25", "1.234"]])
def test_a_columns_other_cells_tell_a_decimal_comma_from_thousands(cells):
    assert losses(cells) == pytest.approx([0.25, 1.234])


@pytest.mark.parametrize(
    ("plain", "number", "doubtful"),
    [
        ("2", 2, "1,234"),
        ("0.25", 0.25, "1,234"),
        ("0,25", 0.25, "1.234"),
        ("1,5E-03", 0.0015, "1.234,5"),
    ],
)
def test_a_mark_that_may_part_thousands_is_refused(plain, number, doubtful):
    assert losses([plain]) == pytest.approx([number])
    assert f"line 3: loss is '{doubtful}'" in import_losses([plain, doubtful], code=1)["error"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    tiny.save(folder := tmp_path_factory.mktemp("encoder"))
    return folder


def search(encoder, corpus, queries):
    """Each of the queries `007` and `d2` should find the document of its own id."""
    Path("set").mkdir()
    Path("set/corpus.tsv").write_bytes(corpus)
    Path("set/queries.tsv").write_bytes(queries)
    Path("set/qrels.txt").write_text("007 0 007 1\nd2 0 d2 1\n")
    settings = ["task=retrieval", "track=none", "data.preprocess.pooling=mean"]
    return trackeval.run(None, settings, checkpoint=encoder, data="set")


PASSAGES = [("007", 'a "b", c'), ("d2", "id, text")]


@pytest.mark.parametrize(
    "content",
    [
        '007\ta "b", c\nd2\tid, text\n',
        '007\t"a ""b"", c"\r\n\r\nd2\tid, text\t\r\n',
        'id\ttext\ttitle\n007\t"a ""b"", c"\t\nd2\t"id, text"\t\n',  # As DPR's Wikipedia is.
        'My corpus\n\nText;Doc ID\n"a ""b"", c";007\nid, text;d2\n',
        'pid\tpassage\n007\ta "b", c\nd2\tid, text\n',
        'key\ttext\tqid\n007\ta "b", c\t1\nd2\tid, text\t2\n',
        '{"_id": "007", "text": "a \\"b\\", c"}\n\ufeff{"id": "d2", "contents": "id, text"}',
    ],
)
def test_a_corpus_as_people_save_it(encoder, content):
    """The file also serves as the queries, since records hold only those texts."""
    saved = gzip.compress(content.encode("utf-16"))
    run = search(encoder, saved, saved)

    records = run.records().to_pylist()
    assert [(row["id"], row["text"]) for row in records] == PASSAGES
    assert [sorted(row["top"]) for row in records] == [["007", "d2"]] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'd1\t5" disk\nd2\ta\tb\n', "line 2: 3 cells"),
        (b"d1\ta\nd2\tcaf\xe9\n", "line 2: the text is not UTF-8"),
        (b'{"_id": null, "text": "a"}', "line 1: expected"),
    ],
)
def test_a_bad_corpus_is_named_with_its_line(encoder, content, message):
    with pytest.raises(TrackevalError, match=f"corpus.tsv, {message}"):
        search(encoder, content, b"007\ta\nd2\tb\n")


def test_trec_files_with_decimal_commas_and_spaces_in_ids():
    """A run keeps only the order, so each score lies between two that are nearly the same."""
    near = {"a": 12.34561, "b": 12.34559, "c": 0.500001, "d": 0.499999}
    Path("run").write_text(
        "q1 Q0 d1 1 12,3456 x\nq1\tQ0\tNew York\t2\t0,5\tx\n"
        + "".join(f"q1 Q0 {name} 3 {score} x\n" for name, score in near.items())
    )
    Path("qrels").write_text("q1\tNew York\t1,0\nq1 0\td1\t2\n")
    cli("import", "run", "--qrels", "qrels", "--out", "out")

    (row,) = trackeval.open_run("out").records().to_pylist()
    assert (row["id"], row["top"]) == ("q1", ["a", "d1", "b", "c", "New York", "d"])
    assert dict(json.loads(row["label_name"])) == {"New York": 1, "d1": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("text,label\n", "no rows"),
        ("text,label\na,1\nb,c,1\n", "line 3: 3 cells"),
        ('text,label\n"a,1\nb,1\n', "line 2: cannot read the row"),
        ("text,label,Label\na,1,2\n", "appears twice"),
        (CLEAN.encode("cp1252"), "line 3: the text is not UTF-8.*0xE9.*WINDOWS-1252"),
        (CLEAN.encode("utf-16-le"), "without a byte-order mark"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be read"),
        ('{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        (b"PAR1 and no more", "damaged Parquet"),
    ],
)
def test_a_bad_table_is_named_with_its_line(content, message):
    with pytest.raises(TrackevalError, match=message):
        read(content)
