"""Speech recognition, against jiwer, transformers' own pipeline and LibriSpeech's known figures."""

import io
import json
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from scipy.signal import resample_poly

import trackeval
from benchmarks.families.speech import recognizer
from tests.kit.project import cli, cli_json, write_policy
from tests.kit.speech import RATE, noise, save_ctc, write_clips

WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
LENGTH = (
    "def load(path):\n"
    "    return lambda clips: [\n"
    "        {'text': f\"{len(c['array'])} {c['sampling_rate']} {c.get('language')}\"}\n"
    "        for c in clips\n"
    "    ]\n"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_ctc(folder := tmp_path_factory.mktemp("ctc"))
    return folder


@pytest.fixture(scope="module")
def library(model):
    return transformers.pipeline("automatic-speech-recognition", str(model), device="cpu")


def run(model, data, *overrides, **named):
    return trackeval.run(None, ["track=none", *overrides], checkpoint=model, data=data, **named)


def texts_of(found):
    return {row["id"]: row["prediction"] for row in found.records().to_pylist()}


def imported(rows, *overrides, out="imported", **columns):
    table = pd.DataFrame(rows, columns=["reference", "prediction"]).assign(**columns)
    table.to_csv(f"{out}.csv", index_label="id")
    cli("import", f"{out}.csv", "task=speech-recognition", *overrides, "--out", out)
    return trackeval.open_run(out)


def encoded(samples, kind="WAV", subtype=None, rate=RATE):
    soundfile.write(content := io.BytesIO(), samples, rate, subtype, format=kind)
    return content.getvalue()


def listed(**files):
    for name, content in files.items():
        Path(name).write_bytes(content)
    pd.DataFrame({"audio": list(files), "text": "a b"}).to_csv("clips.csv", index=False)
    return "clips.csv"


@pytest.mark.parametrize("batch_size", [1, 5])
def test_clips_get_the_librarys_texts_and_jiwers_rates(model, library, batch_size):
    table = write_clips("clips", [{}] * 7)
    found = run(model, "clips", f"evaluate.batch_size={batch_size}")

    said = [library(soundfile.read(f"clips/{name}")[0])["text"].strip() for name in table.file_name]
    assert len(set(said)) == 7
    assert texts_of(found) == dict(zip(table.file_name, said, strict=True))
    said = [" ".join(text.split()) for text in said]
    expected = {"wer": jiwer.wer(list(table.text), said), "cer": jiwer.cer(list(table.text), said)}
    assert found.metrics == pytest.approx(expected)
    assert sorted(found.records()["duration"].to_pylist()) == pytest.approx(0.3 + np.arange(7) / 50)
    assert found.doubts == []


def test_clips_that_run_side_by_side_get_the_same_texts(model, eager):
    write_clips("clips", [{}] * 5)
    fast, plain = run(model, "clips"), run(model, "clips", "evaluate.optimize=off")
    assert fast.to_dict()["fast_path"]["used"] == "lanes, whole samples"
    assert texts_of(fast) == texts_of(plain)


def test_a_long_clip_goes_in_the_windows_of_the_librarys_pipeline(model, library):
    found = run(model, listed(long=encoded(samples := noise(75))))
    expected = library(samples, chunk_length_s=30, stride_length_s=5)["text"]
    assert jiwer.cer(expected, texts_of(found)["long"]) < 0.002  # The last frame at each seam.


def test_a_model_without_timestamps_gets_a_long_clip_cut_at_its_pauses():
    from benchmarks.families.speech import recognizer

    torch.manual_seed(0)
    next(recognizer("moonshine"))
    times = np.arange(50 * RATE) / RATE
    samples = np.where(times < 25, np.sin(3000 * times) / 2, noise(50))
    samples[int(24.99 * RATE) : int(25.21 * RATE)] = 0
    parts = np.split(samples, [int(25.1 * RATE)])
    data = listed(whole=encoded(samples), first=encoded(parts[0]), second=encoded(parts[1]))
    texts = texts_of(run("model", data, "evaluate.generate.max_new_tokens=6"))
    assert texts["first"] != texts["second"]
    assert texts["whole"] == f"{texts['first']} {texts['second']}"


def test_every_source_gives_the_same_texts(model):
    import datasets

    table = write_clips("clips", [{"id": f"c{n}"} for n in range(3)])
    expected = texts_of(run(model, "clips"))
    contents = [Path("clips", name).read_bytes() for name in table.pop("file_name")]
    table.assign(audio=contents).to_parquet("bytes.parquet")
    table.assign(audio=[{"bytes": each, "path": "x"} for each in contents]).to_parquet("hf.parquet")
    table.assign(path=["0.wav", "1.wav", "2.wav"]).to_csv("voice.tsv", sep="\t", index=False)
    for name, *more in (["bytes.parquet"], ["hf.parquet"], ["voice.tsv", "data.audio=clips"]):
        assert texts_of(run(model, name, *more)) == expected, name

    live = transformers.AutoModelForCTC.from_pretrained(model)
    arrays = [
        {"array": soundfile.read(io.BytesIO(each))[0], "sampling_rate": RATE} for each in contents
    ]
    for data in (
        table.assign(audio=arrays).to_dict("records"),
        datasets.Dataset.from_parquet("hf.parquet", cache_dir="cache"),
    ):
        found = trackeval.evaluate(live, data, task="speech-recognition", track="none")
        assert texts_of(found) == expected


def test_every_format_rate_and_channel_reaches_the_users_function_whole():
    Path("own.py").write_text(LENGTH)
    stereo = np.stack([noise(2, rate=44_100)] * 2, 1)
    piped = bytearray(encoded(noise(2)))
    piped[4:8] = piped[40:44] = b"\xff" * 4
    data = listed(
        wav=encoded(stereo, rate=44_100),
        piped=bytes(piped),
        flac=encoded(noise(2, rate=8000), "FLAC", rate=8000),
        mp3=encoded(stereo, "MP3", rate=44_100) + b"TAG" + bytes(125),
        vorbis=encoded(stereo, "OGG", "VORBIS", 44_100),
        opus=encoded(noise(2, rate=48_000), "OGG", "OPUS", 48_000),
    )
    settings = ("task=speech-recognition", "load.predictor=own.py:load", "data.language=de")
    found = run("own.py", data, *settings)
    assert list(texts_of(found).values()) == ["32000 16000 de"] * 6

    served = trackeval.load(found.path, allow_code=True)
    answers = served.predict(["flac", {"audio": bytes(piped), "language": "fr"}])
    assert answers == [{"text": "32000 16000 de"}, {"text": "32000 16000 fr"}]
    with pytest.raises(trackeval.TrackevalError, match="Input 1: is damaged"):
        served.predict(["flac", b"no audio at all"])


def test_a_function_that_pads_its_clips_gets_them_one_at_a_time():
    Path("own.py").write_text(
        "def load(path):\n"
        "    return lambda clips: [{'text': str(max(len(c['array']) for c in clips))}] * len(clips)"
    )
    write_clips("clips", [{}] * 3)
    found = run("own.py", "clips", "task=speech-recognition", "load.predictor=own.py:load")
    assert texts_of(found) == {"0.wav": "4800", "1.wav": "5120", "2.wav": "5440"}


def halved(content):
    return content[: len(content) // 2]


def holed(content):
    return halved(content) + bytes(2000) + content[len(content) // 2 + 2000 :]


def without_length():
    """An MP3 of variable rate without its first frame, whose loud start makes it look short."""
    content = encoded(np.concatenate([noise(1), np.zeros(8 * RATE), noise(1) / 500]), "MP3")
    return content[content.index(content[:2], 50) :]


FAULTS = {
    "empty": (lambda: b"", "is empty"),
    "no frames": (lambda: encoded(noise(0)), "its length is 0"),
    "text": (lambda: b"<html>Not found</html>", "is no WAV, FLAC, MP3 or Ogg file"),
    "half a WAV": (lambda: halved(encoded(noise(5))), "a part of its sound is missing"),
    "half a FLAC": (lambda: halved(encoded(noise(5), "FLAC")), "is damaged"),
    "half an MP3": (lambda: halved(encoded(noise(5), "MP3")), "a part of its sound is missing"),
    "half an Ogg": (lambda: halved(encoded(noise(9), "OGG")), "a part of its sound is missing"),
    "a hole": (lambda: holed(encoded(noise(9), "OGG")), "a part of its sound is missing"),
    "two Oggs": (lambda: encoded(noise(2), "OGG") * 2, "only in part"),
    "two MP3s": (lambda: encoded(noise(2), "MP3") * 2, "only in part"),
    "no length": (without_length, "only in part"),
    "NaN": (lambda: encoded(np.full(800, np.nan), subtype="FLOAT"), "NaN"),
    "four hours": (lambda: encoded(np.zeros(14_400), rate=1), "4.00 hours, beyond the limit of 3"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_clip_that_cannot_be_heard_whole_is_an_error_that_names_it(model, fault):
    make, message = FAULTS[fault]
    data = listed(good=encoded(noise(0.01)), faulty=make())
    with pytest.raises(trackeval.TrackevalError, match=f"faulty: .*{message}"):
        run(model, data)


def test_a_missing_clip_can_be_skipped_and_an_unlisted_one_is_named(model):
    write_clips("clips", [{}] * 3)
    Path("clips/1.wav").rename("clips/other.wav")
    with pytest.raises(trackeval.TrackevalError, match=r"1\.wav: No such file"):
        run(model, "clips")
    found = run(model, "clips", "data.on_error=skip")
    assert sorted(texts_of(found)) == ["0.wav", "2.wav"]
    assert any("other.wav" in each for each in found.to_dict()["warnings"])


def test_what_would_be_scored_wrongly_is_refused(model):
    write_clips("clips", [{"file_name": "0.wav", "offset": n} for n in range(2)])
    with pytest.raises(trackeval.TrackevalError, match="parts of recordings"):
        run(model, "clips")
    data = listed(one=encoded(noise(1)))
    for setting, message in (
        ("evaluate.generate.num_beams=2", "would have no effect"),
        ("data.preprocess.sampling_rate=8000", "takes 16000 Hz"),
    ):
        with pytest.raises(trackeval.TrackevalError, match=message):
            run(model, data, setting)


def test_a_setting_that_the_feature_extractor_ignores_is_a_doubt(model):
    path = Path(shutil.copytree(model, "copy"), "preprocessor_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"high_pass_hz": 80}))
    (doubt,) = run("copy", listed(one=encoded(noise(1)))).doubts
    assert doubt["name"] == "unread" and "high_pass_hz" in doubt["text"]


@pytest.mark.parametrize(
    ("normalize", "reference", "transcript", "errors", "words"),
    [
        ("none", "Yes, sir", "yes sir", 1, 2),
        ("none", "caf\u00e9", "cafe\u0301", 0, 1),
        ("basic", "Don\u2019t go, Mr. Smith!", "don't go mr smith", 0, 4),
        ("basic", "-5 or 3.14", "5 or 314", 2, 3),
        ("basic", "हिन्दी भाषा।", "हिन्दी भाष", 1, 2),
        ("basic", "今天、天气 good", "今天天汽good", 1, 5),
        ("english", "Mister Grey's twenty one colours", "Mr. Gray is 21 colors.", 0, 5),
    ],
)
def test_texts_are_compared_as_the_normalizer_leaves_them(
    normalize, reference, transcript, errors, words
):
    (record,) = (
        imported([(reference, transcript)], f"data.normalize={normalize}").records().to_pylist()
    )
    assert (record["word_errors"], record["words"]) == (errors, words)


def test_words_in_silence_count_and_a_hopeless_or_foreign_set_is_a_doubt():
    assert imported([("a b", "a b"), ("", "thank you"), ("c d", "")]).metrics["wer"] == 1
    hopeless = imported([("a b", "A B")] * 30, "data.normalize=none", out="hopeless")
    foreign = imported([("हिन्दी", "हिन्दी")], "data.normalize=english", out="foreign")
    assert [x.doubts[0]["name"] for x in (hopeless, foreign)] == ["chance", "normalizer"]
    with pytest.raises(trackeval.TrackevalError, match="protocols"):
        trackeval.compare(imported([("a b", "A B")] * 30, out="basic").path, "hopeless")


def test_a_languages_name_compares_with_its_code_and_with_no_other():
    for language in ("en", "English", "german"):
        imported([("a b", "a c")], f"data.language={language}", out=language)
    cli("compare", "en", "English")
    with pytest.raises(trackeval.TrackevalError, match=r"protocols.*'en'.*'de'"):
        trackeval.compare("en", "german")


def test_the_slice_search_finds_that_long_clips_fell():
    Path("own.py").write_text(
        "def load(path):\n"
        "    most = int(path.read_text())\n"
        "    return lambda clips: [{'text': 'a b' * (len(c['array']) < most)} for c in clips]"
    )
    write_clips("clips", [{"text": "a b"}] * 150)
    for name, most in (("old", 10**6), ("new", 43_000)):
        Path(f"{name}.txt").write_text(str(most))
        settings = ("task=speech-recognition", "load.predictor=own.py:load")
        run(f"{name}.txt", "clips", *settings, out=name)
    policy = write_policy({"metric": "wer", "slice": "auto", "max_regression": 0.5})
    verdict = cli("gate", "new", "--baseline", "old", "--policy", policy, code=3)
    assert "duration" in verdict.output


def test_a_far_worse_model_stops_early_and_an_equal_one_with_a_runaway_baseline_does_not():
    Path("own.py").write_text(
        "def load(path):\n"
        "    def text(clip):\n"
        "        is_first = len(clip['array']) == 4800\n"
        "        return path.read_text() * (40 if is_first and path.stem != 'bad' else 1)\n"
        "    return lambda clips: [{'text': text(each)} for each in clips]"
    )
    write_clips("clips", [{"text": "a b c " * 10}] * 100)
    for name, text in (("old", "a b c " * 10), ("bad", "x")):
        Path(f"{name}.txt").write_text(text)
    words = ("run", "task=speech-recognition", "load.predictor=own.py:load", "track=none")
    words += ("--data", "clips", "evaluate.batch_size=4")
    policy = write_policy({"metric": "wer", "max": 0.1})
    stopped = cli_json(
        *words, "--checkpoint", "bad.txt", "--policy", policy, "--stop-early", code=3
    )
    assert stopped["status"] == "stopped" and stopped["samples"] <= 12

    cli(*words, "--checkpoint", "old.txt", "--out", "old")
    policy = write_policy({"metric": "wer", "max_regression": 0.01})
    early = ("--baseline", "old", "--policy", policy, "--stop-early")
    assert cli_json(*words, "--checkpoint", "old.txt", *early, code=None)["status"] == "complete"


def test_librispeechs_published_error_count(shared):
    def read(name):
        lines = (shared / f"more-tasks/librispeech-hyps/test-other.{name}.tsv").read_text()
        return pd.Series(dict(line.partition("\t")[::2] for line in lines.splitlines()))

    found = {}
    for system in ("b1", "b2"):
        table = pd.DataFrame({"reference": read("ref"), "prediction": read(system)})
        speakers = table.index.str.split("-").str[0]
        found[system] = imported(table, "data.normalize=none", out=system, speaker=speakers)
    assert found["b1"].metrics == pytest.approx({"wer": 5029 / 52_343, "cer": 0.04411602959399907})
    assert found["b2"].metrics["wer"] == pytest.approx(3846 / 52_343)

    # By utterance, the loss of 0.0226 is proven to be under 0.0252. By speaker it is not.
    policy = write_policy({"metric": "wer", "max_regression": 0.0252})
    cli("gate", "b1", "--baseline", "b2", "--policy", policy, code=4)
    policy = write_policy({"metric": "wer", "max_regression": 0.0252}, group="none")
    cli("gate", "b1", "--baseline", "b2", "--policy", policy)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "column"), [(WHISPER, "whisper-tiny"), (WAV2VEC2, "wav2vec2-base-960h")]
)
def test_a_real_model_gives_the_known_transcripts(shared, name, column):
    """`benchmarks/speech.py` has all the clips."""
    folder = shared / "more-tasks/librispeech-clips"
    known = pd.read_csv(folder / "computed-transcripts.csv", index_col="id")[column].iloc[:2]
    paths = [folder / f"audio/{each}.flac" for each in known.index]
    high = resample_poly(soundfile.read(paths[0])[0], 441, 160)
    stereo = encoded(np.stack([high, high / 2], 1), "FLAC", rate=44_100)
    data = listed(first=paths[0].read_bytes(), second=paths[1].read_bytes(), stereo=stereo)

    found = run(f"hf://{name}", data, "data.language=en")
    assert texts_of(found) == dict(
        zip(["first", "second", "stereo"], [*known, known.iloc[0]], strict=True)
    )
    assert found.doubts == []
    assert trackeval.load(found.path).predict([paths[0]]) == [{"text": known.iloc[0]}]


@pytest.mark.slow
def test_whisper_hears_all_of_forty_seconds(shared):
    folder = shared / "more-tasks/librispeech-clips"
    table = pd.read_csv(folder / "metadata.csv").iloc[:2]
    first, last = (soundfile.read(folder / name)[0] for name in table.file_name)
    samples = np.concatenate([first, *[np.zeros(RATE)] * 2, *[last, np.zeros(2 * RATE)] * 5, first])
    assert len(samples) > 38 * RATE

    (text,) = texts_of(run(f"hf://{WHISPER}", listed(long=encoded(samples)))).values()
    assert text.lower().count("thought me so silly") == 2 and text.lower().endswith("silly.")


@pytest.mark.filterwarnings("ignore")
def test_nan_is_not_decoded_as_words():
    torch.manual_seed(0)
    next(recognizer("moonshine"))  # Saves a tiny model, and clips for it.
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("model")
    next(model.parameters()).data.fill_(torch.nan)
    model.save_pretrained("model")
    with pytest.raises(trackeval.TrackevalError, match="not finite"):
        run("model", "val.csv", "task=speech-recognition", "evaluate.generate.max_new_tokens=4")
