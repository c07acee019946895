"""Our own parsers on arbitrary input: each gives a right answer or a `TrackevalError`."""

import csv
import io
import json
import struct
import zipfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save

from tests.kit.config import read_pipeline, read_policy, split_arguments
from tests.kit.loading import Reading, read_checkpoint
from tests.kit.parsers import (
    flow,
    parse,
    parse_value,
    read_class_list,
    read_passages,
    read_predictions,
    read_qrels,
    read_questions,
    read_table,
    read_trec_run,
)
from tests.kit.project import weights
from tests.kit.storage import JournalReader
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")


def made_of(*pieces, most=14):
    piece = st.one_of(*[st.sampled_from(pieces)] * 4, st.text(max_size=2))
    return st.lists(piece, max_size=most).map("".join)


@st.composite
def damaged(draw, originals):
    """One of the files, with a few stretches overwritten, added or cut."""
    content = bytearray(draw(originals))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        length = draw(st.sampled_from([0, 1, 1, 4, 10**6]))
        size = draw(st.sampled_from([min(length, 4), 0, 1]))
        content[start : start + length] = draw(st.binary(min_size=size, max_size=size))
    return bytes(content)


@contextmanager
def or_wrong_usage():
    try:
        yield
    except TrackevalError as error:
        if error.exit_code != 2:
            raise


def saved(content):
    Path("file").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path("file")


@given(
    st.sampled_from(["models:/", "wandb://", "wandb://team/", "models:"]),
    made_of("name", "/", "@", ":", "v3", "007", "latest", "a b", "\n", "٣", most=5),
)
def test_a_reference_is_refused_or_reads_back_as_itself(start, rest):
    with or_wrong_usage():
        reference = parse(start + rest)
        assert not (reference.version and reference.alias)
        assert reference.name in start + rest
        text = str(reference)
        assert parse(text) == reference


YAML = made_of(
    *("[", "]", "{", "}", ", ", ": ", "- ", "\n", "\n  ", "? ", "'", '"', "#", "|", "---", "~"),
    *("&a ", "*a", "<<: ", "!!int ", "!!float ", "!!bool ", "!!set ", "!x ", "%YAML 1.3\n"),
    *("1", "0x", "0o", "1e999", ".nan", "_", "null", "no", "\\U99999999", "\\ud800", "\\0"),
    *("${env:HOME}", "~nobody-here/", "a.py:b", "mlflow", "uri", "sqlite:///", "min", "accuracy"),
    most=8,
)
KEYS = st.sampled_from(
    [
        *("name", "task", "load", "load.args", "load.args.x", "load.checkpoint", "data.classes"),
        *("data.columns", "data.preprocess.size", "data.preprocess.channels", "data.limit"),
        *("data.preprocess.mean", "evaluate.callbacks", "summarize.metrics", "track"),
        *("track.mlflow", "track.mlflow.uri", "track.tags", "register", "load.args" + ".x" * 2000),
    ]
)


@given(st.lists(st.tuples(KEYS, YAML).map("=".join), min_size=1, max_size=2))
def test_overrides_give_settings_that_can_be_stored(arguments):
    with or_wrong_usage():
        assert split_arguments(arguments) == ([], arguments)
        config = read_pipeline({"load.checkpoint": "m.pt", "data.source": "val"}, arguments)
        json.dumps(config.stored(), allow_nan=False, ensure_ascii=False).encode()


@given(st.sampled_from(["", "checks:\n- metric: a\n  ", "load:\n  args:\n    x: "]), YAML)
def test_any_document_is_read_or_refused(start, rest):
    for read in (read_pipeline, read_policy):
        with or_wrong_usage():
            read(saved(start + rest))


TREES = st.recursive(
    st.text() | st.integers() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("ab1 :é", max_size=9), inner),
    max_leaves=6,
)


@given(TREES)
def test_what_init_writes_reads_back(value):
    assert parse_value(flow(value), ("load", "args", "x"), "a test") == value


TEXT = made_of(
    *("id", "label", "prediction", "text", "loss", "query-id", "corpus-id", "score", "name"),
    *(",", ";", "\t", "\t", "\n", "\n", "\r", " ", '"', '""', "1", "0,5", "1e99", "Q0", "\ufeff"),
    *("{", "}", "[", "]", ":", '"_id":', '"text":', "null", '"\\ud83d"', "NaN"),
    most=20,
)
STARTS = st.sampled_from(
    [
        *("", "id,label,prediction,loss\n1,a,", "id\ttext\n", "query-id\tcorpus-id\tscore\nq\td\t"),
        *('{"id": 1, "label": 1, "prediction": ', '[{"question": "q", "positive_ctxs": '),
        *("q 0 d ", "q Q0 d 1 ", "id,name\n0,"),
    ]
)
READERS = (
    *(read_predictions, read_class_list, read_qrels, read_trec_run),
    *(lambda path: list(read_passages(path)), lambda path: read_questions(path, 1, 1)),
)


@given(STARTS, TEXT, st.sampled_from(["", "}", "}]", " x"]))
def test_any_text_is_read_or_refused_by_every_reader(start, middle, end):
    path = saved(start + middle + end)
    for read in READERS:
        with suppress(TrackevalError):
            read(path)


@cache
def tables():
    frame = pd.DataFrame({"id": ["1", "2"], "label": ["a", "b"], "prediction": ["a", "a"]})
    frame.to_csv(packed := io.BytesIO(), compression={"method": "gzip", "mtime": 0})
    return [frame.to_parquet(), packed.getvalue(), frame.to_csv().encode("utf-16")]


@given(damaged(st.deferred(lambda: st.sampled_from(tables()))))
def test_a_damaged_table_is_read_or_refused(content):
    with suppress(TrackevalError):
        read_predictions(saved(content))


@given(
    st.lists(st.tuples(*[st.text('ab"\n,;\té', max_size=5).map("x{}x".format)] * 2), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_reads_back_or_draws_a_warning(
    caplog, rows, delimiter, quoting
):
    caplog.clear()
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([("text", "label"), *rows])
    columns = read_table(saved(buffer.getvalue()), ["text", "label"]).columns
    if list(zip(*columns.values(), strict=True)) != rows:
        assert delimiter == "\t" and "a quote opens here" in caplog.text


EVENTS = [{"event": "step", "time": n, "step": n, "samples": 2, "metrics": {}} for n in range(3)]
JOURNAL = "".join(json.dumps(event) + "\n" for event in EVENTS).encode()


def test_a_journal_cut_anywhere_gives_its_whole_lines_and_later_the_rest():
    for length in range(len(JOURNAL) + 1):
        Path("journal.jsonl").write_bytes(JOURNAL[:length])
        reader = JournalReader(Path())
        assert reader.steps() == EVENTS[: JOURNAL[:length].count(b"\n")]
        Path("journal.jsonl").write_bytes(JOURNAL)
        assert reader.steps() == EVENTS


@given(damaged(st.sampled_from([JOURNAL, b"1\n", b"{}\n", b"[" * 100_000 + b"\n"])))
def test_a_damaged_journal_is_read_or_refused(content):
    Path("journal.jsonl").write_bytes(content)
    with suppress(TrackevalError):
        for step in JournalReader(Path()).steps():
            assert step.keys() >= EVENTS[0].keys()


@cache
def checkpoints():
    contents = [save(weights())]
    for zipped in (True, False):
        tree = {"state_dict": weights(), "epoch": 3, "classes": ["a", "b", "c"]}
        torch.save(tree, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        contents.append(file.getvalue())
    with (
        zipfile.ZipFile(io.BytesIO(contents[1])) as stored,
        zipfile.ZipFile(file := io.BytesIO(), "w") as packed,
    ):
        for name in stored.namelist():
            packed.writestr(zipfile.ZipInfo(name), stored.read(name), zipfile.ZIP_DEFLATED)
    return [*contents, file.getvalue(), struct.pack("<Q", 1 << 39) + b"{}" * 9]


@given(damaged(st.deferred(lambda: st.sampled_from(checkpoints()))))
def test_a_damaged_checkpoint_is_read_or_refused(content):
    with suppress(TrackevalError):
        read_checkpoint(saved(content), Reading())
