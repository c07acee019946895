"""The disk cache of pixels, token ids and exported graphs changes nothing but the time."""

import errno
import json
import os
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageFile

import trackeval
from tests.kit import transformers as tiny
from tests.kit.predictors import PixelDecoder, Tokenizer, Transform
from tests.kit.processes import NET, corpus_project, losses_of, noise, noise_project
from tests.kit.project import cli, cli_json
from tests.kit.storage import DiskCache, Packer
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")
SIZE = "data.preprocess={resize: squash, size: 4}"


@pytest.fixture
def photos():
    """Twelve files that are large enough to be cached. One asks to be rotated."""
    noise_project(samples=12)
    random, exif = np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6
    for number, path in enumerate(sorted(Path("val").glob("*/*"))):
        image = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
        options = {"exif": exif} if number == 5 else {}
        image.resize((64, 60)).save(path, compress_level=0, **options)


def samples_folder():
    usual = Path(os.environ["TRACKEVAL_CACHE"], "samples")
    return Path(os.environ.get("TRACKEVAL_SAMPLE_CACHE", usual)).expanduser().absolute()


def entries():
    return sorted(samples_folder().glob("??/*.entry"))


def uncached(monkeypatch, evaluate):
    with monkeypatch.context() as patch:
        patch.setenv("TRACKEVAL_SAMPLE_CACHE_GB", "0")
        return evaluate()


def assert_identical(run, other):
    assert run.records().equals(other.records())
    assert run.metrics == other.metrics
    assert run.to_dict()["warnings"] == other.to_dict()["warnings"]


@pytest.mark.parametrize(("size", "kept"), [(4, 0), (64, 1)])
def test_a_small_file_is_kept_only_if_it_is_scaled_up(size, kept):
    Image.linear_gradient("L").resize((8, 8)).save("small.png")
    decoder = PixelDecoder(Transform(resize="squash", size=size), DiskCache.open())
    wanted = np.asarray(Image.open("small.png").convert("RGB").resize((size, size), Image.BILINEAR))
    for _ in range(2):
        with decoder.batch() as decode:
            pixels, _ = decode(Path("small.png").read_bytes(), "digest", Counter())
        assert np.array_equal(pixels.transpose(1, 2, 0), wanted)
    assert len(entries()) == kept


def test_every_command_takes_the_pixels_that_another_has_decoded(photos, decoded, monkeypatch):
    plain = uncached(monkeypatch, lambda: noise(SIZE))
    assert not samples_folder().exists()
    assert any("EXIF" in warning for warning in plain.to_dict()["warnings"])
    assert_identical(noise(SIZE), plain)
    assert len(entries()) == 12 and entries()[0].parent.stat().st_mode & 0o077 == 0
    decoded.clear()

    assert_identical(noise(SIZE), plain)
    swept = cli_json("sweep", "noise.yaml", "model.pt", SIZE)["runs"][0]
    assert_identical(trackeval.open_run(swept["path"]), plain)
    assert noise(SIZE, "sets.one=val").sets["one"].metrics == plain.metrics
    exec(NET, names := {})
    (model := names["Net"]()).load_state_dict(torch.load("model.pt"))
    steps = {"resize": "squash", "size": 4}
    settings = {"data.preprocess": steps, "data.classes": list("abc"), "track": "none"}
    live = trackeval.evaluate(model, "val", overrides=settings)
    assert losses_of(live) == pytest.approx(losses_of(plain))
    assert not decoded


def rewrite_a_file(_monkeypatch):
    path, stamp = Path("val/a/0000.png"), Path("val/a/0000.png").stat()
    Image.new("RGB", (64, 60), "red").save(path, compress_level=0)
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert path.stat().st_size == stamp.st_size


def upgrade_pillow(monkeypatch):
    from tests.kit.predictors import pixels

    monkeypatch.setattr(pixels, "_decoder", pixels._decoder.__wrapped__)
    monkeypatch.setattr(pixels.features, "version", lambda _: "99")


@pytest.mark.parametrize(
    ("change", "overrides", "anew"),
    [
        (rewrite_a_file, [], 1),
        (upgrade_pillow, [], 12),
        (None, ["data.preprocess.interpolation=nearest"], 12),
        (None, ["data.preprocess.exif=true"], 12),
        (None, ["data.preprocess.mean=0.3"], 0),
    ],
)
def test_pixels_are_never_stale(photos, decoded, monkeypatch, change, overrides, anew):
    noise(SIZE)
    decoded.clear()
    if change:
        change(monkeypatch)
    run = noise(SIZE, *overrides)
    assert len(set(decoded)) == anew
    assert_identical(run, uncached(monkeypatch, lambda: noise(SIZE, *overrides)))


def test_a_border_has_the_colour_of_its_own_mean(photos):
    content = Path("val/a/0000.png").read_bytes()
    for mean in (0.2, 0.8):
        steps = Transform(resize="border", size=4, crop_pct=2, mean=[mean] * 3)
        with PixelDecoder(steps, DiskCache.open()).batch() as decode:
            pixels, _ = decode(content, "digest", Counter())
        assert pixels[0, 0, 0] == 255 * mean


def test_what_a_trainer_let_pillow_read_is_still_damaged_for_others(photos, monkeypatch):
    path = Path("val/b/0001.png")
    path.write_bytes(path.read_bytes()[:9000])
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert noise(SIZE).samples == 12
    with pytest.raises(TrackevalError, match="damaged"):
        noise(SIZE)


def packs():
    """The entries of each file that the cache holds, the largest first."""
    found = {}
    for path in entries():
        found.setdefault(path.stat().st_ino, []).append(path)
    return sorted(found.values(), key=len, reverse=True)


def test_a_batch_is_stored_as_one_file_and_its_images_are_found_in_any_other_batch(
    photos, decoded, monkeypatch
):
    noise(SIZE, "evaluate.batch_size=12")
    assert list(map(len, packs())) == [9, 2, 1]  # Three images are tried before the first batch.
    Path("val/a/0000.png").rename("val/c/moved.png")
    decoded.clear()

    run = noise(SIZE, "evaluate.batch_size=5")

    assert not decoded
    assert_identical(run, uncached(monkeypatch, lambda: noise(SIZE, "evaluate.batch_size=5")))


@pytest.mark.parametrize(
    ("damage", "anew"),
    [
        (lambda _whole, _other: b"", 9),
        (lambda whole, _other: whole[:-5], 9),
        (lambda whole, _other: whole[:200] + bytes([whole[200] ^ 1]) + whole[201:], 1),
        (lambda _whole, other: other, 9),
    ],
)
def test_damaged_entries_are_made_again(photos, decoded, damage, anew):
    first = noise(SIZE, "evaluate.batch_size=12")
    (large, *_), (other, *_), _ = packs()
    large.write_bytes(damage(large.read_bytes(), other.read_bytes()))
    for expected in (anew, 0):
        decoded.clear()
        assert_identical(noise(SIZE, "evaluate.batch_size=12"), first)
        assert len(set(decoded)) == expected


def test_no_flipped_bit_of_a_pack_gives_other_values():
    cache = DiskCache.open()

    def read():
        with Packer(cache) as packer:
            found = [packer.get_or_make(n, lambda n=n: {"x": np.full(3, n)}) for n in range(2)]
        return [each["x"].tolist() for each in found]

    read()
    names, whole = entries(), entries()[0].read_bytes()
    cache.is_full = True  # So that nothing is mended.
    for place in range(len(whole)):
        flipped = whole[place] ^ 1 << place % 8
        names[0].write_bytes(whole[:place] + bytes([flipped]) + whole[place + 1 :])
        assert read() == [[0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("fault", ["full", "nearly full", "no folder", "no links"])
def test_a_cache_that_cannot_be_written_costs_only_time(photos, monkeypatch, caplog, fault):
    plain, write = uncached(monkeypatch, lambda: noise(SIZE)), Path.write_bytes

    def write_half(path, content):
        if path.is_relative_to(samples_folder()):
            write(path, content[:20])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    if fault == "full":
        monkeypatch.setattr(Path, "write_bytes", write_half)
    elif fault == "no links":
        monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError(1, "No links")))
    elif fault == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e9))
    else:
        monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE", "model.pt/samples")
    assert_identical(noise(SIZE), plain)
    assert not entries()
    assert caplog.text.count("cannot be cached") == (fault != "nearly full")


def test_a_folder_may_start_with_a_tilde(photos, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE", "~/kept")
    noise(SIZE)
    assert len(list(Path("home/kept").glob("*/*"))) == 12


def use(keys, limit=10_500):
    """One run over entries of about 1 kB. Returns those that it had to make."""
    time.sleep(0.02)
    cache, made = DiskCache(samples_folder(), limit), []
    time.sleep(0.02)
    for key in keys:
        values = np.full(800, key, np.uint8)
        found = cache.get_or_make(key, lambda: made.append(key) or {"x": values})  # noqa: B023
        assert (found["x"] == values).all()
    return made


def test_at_the_limit_the_oldest_go_but_none_that_this_run_has_used():
    assert use(range(14)) == list(range(14))
    assert use(range(14)) == [10, 11, 12, 13]
    use(range(5, 10))
    assert use(range(20, 25)) == list(range(20, 25))
    assert use([*range(5, 10), *range(20, 25)]) == []
    assert len(entries()) == 10


def test_a_pack_counts_once_against_the_limit_and_goes_whole():
    with Packer(DiskCache(samples_folder(), 10_500)) as packer:
        for key in range(5):
            packer.get_or_make(key, lambda key=key: {"x": np.full(800, key, np.uint8)})
    assert use(range(10, 15)) == list(range(10, 15)) and len(entries()) == 10
    assert use([20]) == [20]
    assert list(map(len, packs())) == [1] * 6


def test_runs_at_once_that_evict_each_others_entries_get_their_own():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, [range(start, start + 30) for start in range(0, 120, 5)]))
    assert 0 < len(entries()) <= 10 + 4


@pytest.mark.parametrize("limit", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_size_is_named(project, monkeypatch, limit):
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE_GB", limit)
    assert "TRACKEVAL_SAMPLE_CACHE_GB" in cli("run", project.pipeline, code=2).stderr


def test_clean_frees_the_samples_and_nothing_beside_them(photos):
    noise(SIZE)
    (other := entries()[0].with_name("notes.txt")).touch()
    os.utime(packs()[-1][0], (0, 0))
    assert cli_json("clean")["cache_entries"] == len(entries()) == 12
    assert cli_json("clean", "--older-than", "1d", "--yes")["cache_entries"] == 1
    assert len(entries()) == 11
    cli("clean", "--yes")
    assert not entries() and other.exists()


def test_token_ids_are_reused_only_by_the_same_tokenizer(monkeypatch):
    monkeypatch.setattr("trackeval.predict.token_cache._LEAST_CHARACTERS", 0)
    corpus_project()
    batches, tokenize = [], Tokenizer._batch
    monkeypatch.setattr(Tokenizer, "_batch", lambda s, t: batches.append(t) or tokenize(s, t))

    def run(length=8):
        batches.clear()
        return trackeval.run("corpus.yaml", [f"data.preprocess.max_length={length}"])

    plain = uncached(monkeypatch, run)
    assert any("cut to 8" in warning for warning in plain.to_dict()["warnings"])
    assert_identical(run(), plain)
    assert_identical(run(), plain)
    assert max(map(len, batches)) == 1
    assert_identical(run(6), uncached(monkeypatch, lambda: run(6)))

    definition = json.loads(Path("encoder/tokenizer.json").read_text())
    words = definition["model"]["vocab"]
    words["w1"], words["w2"] = words["w2"], words["w1"]
    Path("encoder/tokenizer.json").write_text(json.dumps(definition))
    changed = run()
    assert not changed.records().equals(plain.records())
    assert_identical(changed, uncached(monkeypatch, run))


def test_cached_ids_are_those_of_transformers_and_a_users_tokenizer_is_not_cached():
    class Own(type(tiny.tokenizer())):
        pass

    model, random = tiny.save("model"), np.random.default_rng(0)
    texts = [(tiny.sentence(random), tiny.sentence(random)) for _ in range(100)]
    Tokenizer(Own.from_pretrained("model"), model, 9).cached_in(DiskCache.open())(texts, Counter())
    assert not entries()
    for side in ("right", "left", "right", "left"):
        inner = transformers.AutoTokenizer.from_pretrained("model", truncation_side=side)
        ours = Tokenizer(inner, model, 9).cached_in(DiskCache.open())
        found = {name: ids.tolist() for name, ids in ours(texts, Counter()).items()}
        assert found == dict(inner(texts, padding=True, truncation=True, max_length=9))
        whole = " ".join(map(" ".join, texts))
        assert ours.long_text(whole)["ids"].tolist() == inner(whole)["input_ids"][1:-1]
    assert len(entries()) == 4


@pytest.fixture
def exports(eager, monkeypatch):
    seen, export = [], torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *a, **k: seen.append(a) or export(*a, **k))
    return seen


def assert_as_the_plain_model(run):
    assert run.to_dict()["fast_path"]["used"] == "ONNX Runtime"
    assert run.to_dict()["fast_path"]["checked"] == 4
    assert losses_of(run) == pytest.approx(losses_of(noise("evaluate.optimize=off")), abs=1e-5)


def test_the_next_checkpoint_gets_the_graph_with_its_own_weights(exports, monkeypatch):
    noise_project(samples=20)  # Its batch norm's weights equal its variances, and so on.
    first = noise()
    weights = torch.load("model.pt")
    torch.save(
        {n: t + (torch.rand(t.shape) * t.ndim**0.5).to(t.dtype) for n, t in weights.items()},
        "model.pt",
    )

    assert_as_the_plain_model(second := noise())
    assert len(exports) == 1 and second.metrics["loss"] != first.metrics["loss"]
    assert_identical(second, uncached(monkeypatch, noise))


@pytest.mark.parametrize(
    "limited",
    [
        "images.clamp(max=float(os.environ['MOST']))",
        "images.minimum(torch.full((4,), float(os.environ['MOST'])))",
        "images.minimum(self.most)",
        "SCRIPTED.limit(images)",
    ],
)
def test_a_change_that_the_checked_samples_do_not_show_gets_its_own_graph(
    exports, monkeypatch, limited
):
    noise_project(samples=20)
    for path in Path("val/a").iterdir():
        Image.new("RGB", (4, 4)).save(path)
    scripted = "f\"def limit(x): return x.clamp(max={os.environ['MOST']})\\n\""
    code = NET.removesuffix("images)\n") + f"{limited})\n"
    code += f"SCRIPTED = torch.jit.CompilationUnit({scripted})"
    constant = "self.most = torch.tensor(float(os.environ['MOST']))\n        self.fault, self.rank,"
    Path("net.py").write_text(code.replace("self.fault, self.rank,", constant))
    runs = []
    for most in ("9", "0.51"):
        monkeypatch.setenv("MOST", most)
        Path("net.py").write_text(Path("net.py").read_text() + "\n")
        runs.append(noise())
        assert_as_the_plain_model(runs[-1])
    first, second = (list(losses_of(run).values()) for run in runs)
    assert first[:4] == second[:4] and first != second
    assert len(exports) == 2


def test_a_reused_graph_is_checked_too(exports, monkeypatch):
    expected = noise_project(samples=20)
    monkeypatch.setattr("trackeval.utils.disk_cache._name", lambda _: "one")
    Path("net.py").write_text(NET.removesuffix("\n") + " * 1.01")
    noise()
    Path("net.py").write_text(NET)

    run = noise()

    assert len(exports) == 1
    assert "ONNX Runtime: it differs" in run.to_dict()["fast_path"]["refused"][0]
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)
