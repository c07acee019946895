"""Input past each documented limit is refused quickly, in a process with capped memory and time."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import trackeval
from tests.kit.probe import samples_of
from tests.kit.processes import corpus_project
from tests.kit.project import paint, write_linear_model
from trackeval import TrackevalError

pytestmark = pytest.mark.slow

MIB = 1 << 20
CAPPED = """
import io, json, resource, runpy, sys, time
from contextlib import redirect_stdout, suppress
from pathlib import Path

import trackeval
from trackeval import TrackevalError
from trackeval.runs.archive import unpack_run

def run(*overrides, **options):
    trackeval.run("colours.yaml", overrides, **options)

def retrieve(data):
    settings = ["task=retrieval", "track=none", "data.preprocess.pooling=mean"]
    trackeval.run(None, settings, checkpoint="encoder", data=data)

def table(path):
    sys.argv = ["trackeval", "import", str(path), "--json"]
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        runpy.run_module("trackeval", run_name="__main__")
    if error := json.loads(printed.getvalue()).get("error"):
        raise TrackevalError(error)

def corpus(path):
    path.rename("set/corpus.jsonl")
    retrieve("set")

def image(path):
    Path("images.csv").write_text(f"path\\tlabel\\n{path}\\tred")
    run("data.preprocess={size: 224}", data="images.csv")

def clip(path):
    Path("clips.csv").write_text(f"path\\ttext\\n{path}\\tword")
    Path("deaf.py").write_text("load = lambda path: lambda clips: [{'text': ''}] * len(clips)")
    settings = ["task=speech-recognition", "track=none", "load.predictor=deaf.py:load"]
    trackeval.run(None, settings, checkpoint="deaf.py", data="clips.csv")

pipeline = trackeval.run
classes = lambda path: run(f"data.classes={path}")
checkpoint = lambda path: run(checkpoint=path)
questions = retrieve
evidence = lambda path: unpack_run(path, Path("unpacked"), path.name)

run(), retrieve("set")  # The libraries are loaded before the cap.
used = int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (1 << 30),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for path in sorted(Path(sys.argv[1]).iterdir()):
    started = time.process_time()
    try:
        globals()[path.name.partition(",")[0]](path)
        outcome = "accepted"
    except TrackevalError as error:
        outcome = str(error)
    except Exception as error:
        outcome = f"crashed with {type(error).__name__}"
    print(json.dumps([path.name, outcome, time.process_time() - started]), flush=True)
"""


def gzipped(start, repeated):
    """Four GiB: a gzip file may have many members."""
    member = gzip.compress(repeated * (4 * MIB // len(repeated)))
    return gzip.compress(start) + member * 1024


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, bytes(40 * MIB))
    return file.getvalue()


def png(width, height, claimed=None):
    Image.new("L", (width, height)).save(file := io.BytesIO(), "PNG")
    content = file.getvalue()
    header = content[12:16] + struct.pack(">II", *claimed or (width, height)) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def flac(claimed, channels):
    """At 48 kHz. Its number of frames is the 36 bits before the checksum."""
    soundfile.write(file := io.BytesIO(), np.zeros((100, channels)), 48_000, format="FLAC")
    return file.getvalue()[:22] + struct.pack(">I", claimed) + file.getvalue()[26:]


def parquet(column, times=1):
    table = pa.table({"id": column})
    with pq.ParquetWriter(file := io.BytesIO(), table.schema, store_schema=False) as writer:
        for _ in range(times):
            writer.write_table(table)
    return file.getvalue()


def aliases(first, levels):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels)]
    return "\n".join([f"a0: &a0 {first}", *lines]).encode()


def one_text_many_times():
    return parquet(pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 500_000]))


HEADER, NESTED = b"id,label,prediction\n", b"[" * 100_000
# The name's first word is its reader. A number is the size of a sparse file.
CASES = {
    "pipeline, large": (lambda: b"#" * (2 * MIB), "limit of 1 MiB"),
    "pipeline, nested": (lambda: b"a: " + NESTED, "32 levels"),
    "pipeline, nested with values": (lambda: b"a: " + b"[1, " * 100_000, "32 levels"),
    "pipeline, nested blocks": (lambda: b"- " * 100_000, "32 levels"),
    "pipeline, aliases": (lambda: aliases("x", 9), "100,000 values"),
    "pipeline, aliased text": (lambda: aliases("x" * 100_000, 5), "8 Mi characters"),
    "classes, large": (lambda: 65 * MIB, "limit of 64 MiB"),
    "classes, nested": (lambda: NESTED + b'"a", "b"]', "nested too deeply"),
    "table, large": (lambda: 2049 * MIB, "limit of 2048 MiB"),
    "table, long line": (lambda: HEADER + b"x" * 17 * MIB, "line 2: longer than the limit of 16"),
    "table, open quote": (lambda: HEADER + b'"' + (b"x" * 1023 + b"\n") * 17_000, "line 2"),
    "table, gzip": (lambda: gzipped(HEADER, b"1,a,a\n"), "250 times"),
    "table, nested": (lambda: b'{"id": ' + NESTED, "nested too deeply"),
    "table, new keys": (lambda: b"".join(b'{"%d": 1}\n' % n for n in range(10**5)), "cells"),
    "table, parquet rows": (lambda: parquet(pa.nulls(1 << 20), 240), "250,000,000 cells"),
    "table, parquet text": (one_text_many_times, "limit of 2048 MiB"),
    "corpus, long line": (lambda: gzipped(b"d1\t", b"x"), "line 1: longer than the limit of 16"),
    "corpus, gzip": (lambda: gzipped(b"", b"d1\t" + b"x" * 1020 + b"\n"), "250 times"),
    "corpus, nested": (lambda: b'{"_id": ' + NESTED, "nested too deeply"),
    "questions, nested": (lambda: NESTED, "nested too deeply"),
    "questions, gzip": (lambda: gzipped(b"[", b"[],"), "250 times"),
    "image, large": (lambda: png(1, 1, (13_100, 13_100)), "limit of 170,000,000 pixels"),
    "image, enormous": (lambda: png(1, 1, (10**6, 10**6)), "limit of 170,000,000 pixels"),
    "image, sliver": (lambda: png(100_000, 1), "resizing would take past the limit"),
    "clip, large": (lambda: 2049 * MIB, "limit of 2 GiB"),
    "clip, long": (lambda: flac(4 * 3600 * 48_000, 1), "4.00 hours, beyond the limit of 3"),
    "clip, channels": (lambda: flac(3600 * 48_000, 8), "limit of 1,073,741,824"),
    "checkpoint, zip": (lambda: zipped("archive/data.pkl"), "250 times"),
    "evidence, zip": (lambda: zipped("run.json"), "250 times"),
    "evidence, damaged": (lambda: b"PK and no more", "damaged"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_input_past_each_limit_is_refused_within_a_gibibyte_and_seconds(project):
    corpus_project()
    Path("cases").mkdir()
    for name, (make, _) in CASES.items():
        with Path("cases", name).open("wb") as file:
            content = make()
            file.truncate(content) if isinstance(content, int) else file.write(content)

    done = subprocess.run([sys.executable, "-c", CAPPED, "cases"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    outcomes = {name: rest for name, *rest in map(json.loads, done.stdout.splitlines())}
    wrong = {
        name: outcomes[name]
        for name, (_, message) in CASES.items()
        if message not in outcomes[name][0] or outcomes[name][1] > 10
    }
    assert not wrong


def test_large_but_ordinary_input_is_within_the_limits():
    paint(Path("val/n00000000/0.png"), "red", (1, 1))
    classes = ", ".join(f"n{n:08}" for n in range(1000))
    Path("classes.yaml").write_text(f"data: {{classes: [{classes}], preprocess: {{resize: none}}}}")
    settings = [f"load.architecture={write_linear_model('model.pt', 1000)}", "track=none"]
    run = trackeval.run("classes.yaml", settings, checkpoint="model.pt", data="val")
    assert len(run.classes) == 1000
    rows = b"".join(b"%d,%s\n" % (n, b"a long text that repeats " * 120) for n in range(12_000))
    Path("table.gz").write_bytes(gzip.compress(b"id,text\n" + rows, 1))
    assert len(samples_of("table.gz")) == 12_000


def test_a_transformers_processor_is_spared_a_sliver(capsys):
    import transformers

    config = transformers.ConvNextConfig(num_stages=1, hidden_sizes=[4], depths=[1])
    transformers.ConvNextForImageClassification(config).save_pretrained("model")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 224}).save_pretrained("model")
    Path("val.csv").write_text("path,label\nimage.png,0\n")
    Path("note.py").write_text("def shape(step):\n    print(list(step.inputs[0].shape))")
    settings = ["track=none", "evaluate.callbacks=note.py:shape"]

    paint(Path("image.png"), "black", (300, 10))
    assert trackeval.run(None, settings, checkpoint="model", data="val.csv").samples == 1
    assert capsys.readouterr().out == "[3, 224, 224]\n"
    paint(Path("image.png"), "black", (3500, 1))
    with pytest.raises(TrackevalError, match="past the limit"):
        trackeval.run(None, settings, checkpoint="model", data="val.csv")
