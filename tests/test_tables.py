import csv
import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from trackeval import TrackevalError
from trackeval.support.tables import read_table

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


def test_long_fields_and_unicode_line_separators():
    assert read(f"text,label\n{'x' * 140_000},1\n").columns["label"] == ["1"]
    line = json.dumps({"text": "a\u2028b", "label": 1}, ensure_ascii=False)
    assert read(line).columns == {"text": ["a\u2028b"], "label": ["1"]}


@given(
    st.lists(st.text('ab"\n,;\té', min_size=1).map("x{}x".format), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_whatever_the_csv_module_writes_reads_back(texts, delimiter):
    # In TSV, a cell with a tab and a line break can look exactly like two unquoted rows.
    assume(delimiter != "\t" or not any("\t" in text and "\n" in text for text in texts))
    rows = [("text", "label"), *((text, "1") for text in texts)]
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert read(buffer.getvalue()).columns["text"] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("text,label\n", "no rows"),
        ("text,label\na,1\nb,c,1\n", "line 3: 3 cells"),
        ('text,label\n"a,1\nb,1\n', "line 2: cannot read the row"),
        ("text,label,Label\na,1,2\n", "appears twice"),
        (CLEAN.encode("cp1252"), "line 3: the text is not UTF-8"),
        ('{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        (b"PAR1 and no more", "damaged Parquet"),
    ],
)
def test_a_bad_table_is_named_with_its_line(content, message):
    with pytest.raises(TrackevalError, match=message):
        read(content)
