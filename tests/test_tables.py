import gzip
import json
import math
from pathlib import Path

import pandas as pd
import pytest

from trackeval import TrackevalError
from trackeval.data.tables import read_table
from trackeval.tasks.retrieval.corpora import read_passages, read_qrels, read_trec_run

CLEAN = "text,label\nNA,007\ncafé,null\n"
EXPECTED = {"text": ["NA", "café"], "label": ["007", "null"]}


def read(content):
    Path("table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path("table"), ["text", "label"])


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
        "Labels, final version\n\n" + CLEAN,
        "text,label\nNA,007\n\ufefftext,label\ncafé,null\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"text"\t"label"\n"NA"\t"007"\n"café"\t"null"\n',
        gzip.compress(CLEAN.encode(), mtime=0),
        '{"text": "NA", "label": "007"}\n\n{"text": "café", "label": "null"}\n',
        pd.DataFrame(EXPECTED).to_parquet(),
    ],
    ids=lambda content: repr(content[:24]),
)
def test_a_table_as_people_save_it(content):
    assert read(content).columns == EXPECTED


def test_quotes_in_plain_tsv_are_text():
    table = read('text\tlabel\n"open\t0\nmiddle\t1\nclose"\t0\n"whole"\t1\n')
    assert table.columns["text"] == ['"open', "middle", 'close"', '"whole"']


def test_quotes_around_a_comma_are_a_spreadsheets_only_if_every_comma_has_them():
    assert read('text\tlabel\n"a, b"\t0\n"c, d"\t1\n').columns["text"] == ["a, b", "c, d"]
    assert read('text\tlabel\n"a, b"\t0\nc, d\t1\n').columns["text"] == ['"a, b"', "c, d"]


def test_long_fields_and_unicode_line_separators():
    assert read(f"text,label\n{'x' * 140_000},1\n").columns["label"] == ["1"]
    line = json.dumps({"text": "a\u2028b", "label": 1}, ensure_ascii=False)
    assert read(line).columns == {"text": ["a\u2028b"], "label": ["1"]}


def test_quotes_that_could_enclose_several_tsv_lines_are_never_guessed_at_silently(caplog):
    assert read('text\tlabel\n"a\t0\nb"\t1\n').columns["text"] == ['"a', 'b"']
    assert "line 2: a quote opens here" in caplog.text
    # A quoted header shows that the file's writer quotes its cells.
    assert read('"text"\t"label"\n"a\t0\nb"\t1\n').columns["text"] == ["a\t0\nb"]


def test_a_trailing_tab_does_not_make_quotes_enclose_rows():
    table = read('text\tlabel\n"open\t0\t\n5" disk\t1\n')
    assert table.columns["text"] == ['"open', '5" disk']


def test_json_as_other_programs_write_it():
    table = read('{"text": "cut \\ud83d", "label": NaN}\n{"text": "\\ud83d\\ude00", "x": 1}\n')
    assert table.columns == {"text": ["cut \ufffd", "😀"], "label": ["", ""], "x": ["", "1"]}


def test_a_header_is_found_however_its_accents_are_encoded():
    assert read("text,cate\u0301gorie\na,b\n").find(["Cat\u00e9gorie"]) == "cate\u0301gorie"


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0,25", "1,234"], [0.25, 1.234]),
        (["0.25", "1.234"], [0.25, 1.234]),
        (["2", "1,234"], [2, math.nan]),
        (["0.25", "1,234"], [0.25, math.nan]),
        (["0,25", "1.234"], [0.25, math.nan]),
        (["1,5E-03", "1.234,5"], [0.0015, math.nan]),
    ],
)
def test_a_columns_other_cells_tell_a_decimal_comma_from_thousands(cells, numbers):
    table = read("text;label\n" + "".join(f"{cell};a\n" for cell in cells))
    assert table.numbers("text") == pytest.approx(numbers, nan_ok=True)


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
def test_a_corpus_as_people_save_it(content):
    Path("corpus").write_bytes(gzip.compress(content.encode("utf-16")))
    assert [(each.id, each.text) for each in read_passages(Path("corpus"))] == PASSAGES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'd1\t5" disk\nd2\ta\tb\n', "line 2: 3 cells"),
        (b"d1\ta\nd2\tcaf\xe9\n", "line 2: the text is not UTF-8"),
        (b'{"_id": null, "text": "a"}', "line 1: expected"),
    ],
)
def test_a_bad_corpus_is_named_with_its_line(content, message):
    Path("corpus").write_bytes(content)
    with pytest.raises(TrackevalError, match=message):
        list(read_passages(Path("corpus")))


def test_trec_files_with_decimal_commas_and_spaces_in_ids():
    Path("run").write_text("q1 Q0 d1 1 12,3456 x\nq1\tQ0\tNew York\t2\t0,5\tx\n")
    Path("qrels").write_text("q1\tNew York\t1,0\nq1 0\td1\t2\n")
    assert read_trec_run(Path("run")) == {"q1": {"d1": 12.3456, "New York": 0.5}}
    assert read_qrels(Path("qrels")) == {"q1": {"New York": 1, "d1": 2}}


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
