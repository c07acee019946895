"""Models with random weights and data that look like the real ones, made with no network."""

import io
import json
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

CLASSES = [f"c{number:03d}" for number in range(1000)]
_WORDS = 32_000
_FREE = """
import torch

class Free(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(1000))

    def forward(self, images):
        return images.flatten(1)[:, :1000] + self.bias
"""


def _photo(random: np.random.Generator, size: tuple[int, int]) -> bytes:
    """Patches of colour with grain. At 500 by 375 pixels it has about ImageNet's 110 kB."""
    patches = Image.fromarray(random.integers(256, size=(12, 16, 3), dtype=np.uint8))
    pixels = np.asarray(patches.resize(size)) + random.normal(0, 10, (*size[::-1], 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=94
    )
    return file.getvalue()


def _copy(jpeg: bytes, number: int) -> bytes:
    """Each copy has a comment of its own, so that no cache can take it for another."""
    return jpeg[:2] + b"\xff\xfe\x00\x06" + number.to_bytes(4) + jpeg[2:]


def photos(folder: Path, count: int, real: Path | None = None) -> None:
    """Copies of 200 photos in class folders: made ones, or the JPEG files under `real`."""
    random = np.random.default_rng(0)
    if real:
        files = sorted(path for path in real.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        originals = [path.read_bytes() for path in files[:200]]
    else:
        originals = [_photo(random, (500, 375)) for _ in range(min(count, 200))]
    for number in range(count):
        (own := folder / CLASSES[number % 200]).mkdir(parents=True, exist_ok=True)
        (own / f"{number}.jpg").write_bytes(_copy(originals[number % len(originals)], number))


def free_model(folder: Path) -> list[str]:
    """Save a classifier that costs nothing, and return the settings that run it."""
    folder.mkdir()
    (folder / "net.py").write_text(_FREE)
    torch.save({"state_dict": {"bias": torch.zeros(1000)}, "classes": CLASSES}, folder / "model.pt")
    return [
        f"load.checkpoint={folder}/model.pt",
        f"load.architecture={folder}/net.py:Free",
        "data.preprocess={size: 224, crop_pct: 0.875, mean: 0.5, std: 0.25}",
    ]


def resnet(folder: Path, depth: int, dtype: torch.dtype, seed: int) -> Path:
    torch.manual_seed(seed)
    model = timm.create_model(f"resnet{depth}.a1_in1k").to(dtype)
    timm.models._hub.save_for_hf(model, folder, {"label_names": CLASSES}, safe_serialization=True)
    return folder


def language_model(folder: Path, dtype: torch.dtype, billions: float, device: str) -> Path:
    """A Llama of about that many parameters, 128 times as wide as it is deep."""
    depth = max(1, round((billions * 1e9 / 12 / 128**2) ** (1 / 3)))
    sizes = {"hidden_size": 128 * depth, "intermediate_size": 344 * depth, "vocab_size": _WORDS}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=depth, num_attention_heads=2 * depth
    )
    with torch.device(device):
        transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(_WORDS)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    if device != "cpu":
        torch.cuda.empty_cache()
    return folder


def text(file: Path, tokens: int) -> Path:
    file.write_text(" ".join(f"w{n}" for n in np.random.default_rng(0).integers(1, _WORDS, tokens)))
    return file


def scenes(folder: Path, count: int) -> Path:
    """Images of 640 by 480 pixels, each with seven boxes and a mask, in 20 classes."""
    random, images, boxes = np.random.default_rng(0), [], []
    originals = [_photo(random, (640, 480)) for _ in range(min(count, 20))]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        (folder / f"images/{number:05d}.jpg").write_bytes(_copy(originals[number % 20], number))
        regions = Image.fromarray(random.integers(20, size=(6, 8), dtype=np.uint8))
        regions.resize((640, 480), Image.Resampling.NEAREST).save(
            folder / f"masks/{number:05d}.png"
        )
        images.append({"id": number, "file_name": f"{number:05d}.jpg", "width": 640, "height": 480})
        for box in random.uniform(20, 240, (7, 4)).tolist():
            box = {"bbox": box, "area": box[2] * box[3], "category_id": int(random.integers(20))}
            boxes.append(box | {"id": len(boxes) + 1, "image_id": number, "iscrowd": 0})
    categories = [{"id": n, "name": name} for n, name in enumerate(CLASSES[:20])]
    truth = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    (folder / "boxes.json").write_text(json.dumps(truth))
    return folder


def detector(folder: Path, dtype: torch.dtype) -> Path:
    """DETR on a ResNet-50, given the images at their own size."""
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(
        backbone_config=backbone, id2label=dict(enumerate(CLASSES[:20]))
    )
    transformers.DetrForObjectDetection(config).to(dtype).save_pretrained(folder)
    size = {"shortest_edge": 480, "longest_edge": 800}
    transformers.DetrImageProcessor(size=size).save_pretrained(folder)
    return folder


def segmenter(folder: Path, dtype: torch.dtype) -> Path:
    """SegFormer-B0, at 512 pixels."""
    config = transformers.SegformerConfig(id2label=dict(enumerate(CLASSES[:20])))
    transformers.SegformerForSemanticSegmentation(config).to(dtype).save_pretrained(folder)
    transformers.SegformerImageProcessor().save_pretrained(folder)
    return folder
