"""Image classifiers of transformers and timm, and all kinds of torchvision's models."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch.nn.functional import cross_entropy, interpolate
from torchvision import models

from benchmarks.families.tiny import Check, at_least, build, enliven, same_losses, score

TORCHVISION = """
resnet18 resnext50_32x4d densenet121 squeezenet1_1 shufflenet_v2_x0_5 mnasnet0_5 mobilenet_v2
mobilenet_v3_small efficientnet_b0 regnet_y_400mf convnext_tiny swin_t googlenet
lraspp_mobilenet_v3_large deeplabv3_mobilenet_v3_large ssdlite320_mobilenet_v3_large
fasterrcnn_mobilenet_v3_large_320_fpn
"""
TIMM = """
test_byobnet test_convnext test_efficientnet test_mambaout test_nfnet test_resnet test_vit
deit_tiny_distilled_patch16_224 edgenext_xx_small efficientvit_m0 ghostnet_050 lcnet_035
levit_128s mobilevit_xxs mobilenetv4_conv_small_035 pvt_v2_b0 repvit_m0_9 xcit_nano_12_p16_224
"""
_LENDERS = {"d_fine": "rt_detr", "rt_detr_v2": "rt_detr", "dab-detr": "conditional_detr"}
"""Whose processor a family is published with, if it has none of its own."""
NAMES = ["x", "y", "z"]


def photos() -> list[Image.Image]:
    """Write a wide and a tall image of coloured patches to `images`."""
    Path("images").mkdir()
    random, made = np.random.default_rng(0), []
    for number, size in enumerate([(150, 90), (80, 130)]):
        patches = random.integers(128 * number, 128 * number + 128, (6, 6, 3), np.uint8)
        made.append(Image.fromarray(patches).resize(size, Image.Resampling.NEAREST))
        made[-1].save(f"images/{number}.png")
    return made


def processor_of(family: str, **settings: Any) -> Any:
    """Return a family's default processor, as it loads once it has been saved in `model`."""
    table, configs = transformers.IMAGE_PROCESSOR_MAPPING, transformers.CONFIG_MAPPING
    kind = table.get(configs[family], None) or table[configs[_LENDERS.get(family, "vit")]]
    (kind.get("torchvision") or kind["pil"])(**settings).save_pretrained("model")
    return transformers.AutoImageProcessor.from_pretrained("model")


def best_box(image_id: int, found: Any) -> dict[str, Any]:
    """Write a detector's best detection as one of COCO's annotations."""
    best = found["scores"].argmax()
    left, top, right, bottom = found["boxes"][best].tolist()
    box = [left, top, right - left, bottom - top]
    return {"image_id": image_id, "category_id": int(found["labels"][best]), "bbox": box}


def write_coco(images: list[Image.Image], boxes: list[dict[str, Any]]) -> str:
    listed = [
        {"id": n, "file_name": f"{n}.png", "width": image.width, "height": image.height}
        for n, image in enumerate(images)
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(NAMES)]
    annotations = [{"id": n + 1, **box} for n, box in enumerate(boxes)]
    coco = {"images": listed, "categories": categories, "annotations": annotations}
    Path("val.json").write_text(json.dumps(coco))
    return "val.json"


@torch.no_grad()
def _losses(
    images: list[Image.Image], logits: Callable[[Image.Image], Any], *overrides: str, **named: str
) -> Callable[[], None]:
    Path("val.csv").write_text("image,label\nimages/0.png,x\nimages/1.png,x\n")
    losses = [float(cross_entropy(logits(image), torch.tensor([0]))) for image in images]
    run = partial(score, "image-classification", "val.csv", *overrides, **named)
    return same_losses(losses, run)


def classifier(family: str) -> Iterator[Check]:
    if family == "timm_wrapper":
        yield from _wrapped("test_resnet")
        return
    images, processor = photos(), processor_of(family)
    if max((size := dict(processor.size or {})).values(), default=0) > 300:  # To save time.
        processor = processor_of(family, size=dict.fromkeys(size, 224))

    def logits(model: Any, image: Image.Image) -> Any:
        return model(**processor(image, return_tensors="pt")).logits

    settings = {"id2label": dict(enumerate(NAMES)), "vocab_size": 64}
    settings["image_size"] = processor(images[0], return_tensors="pt").pixel_values.shape[-1]
    run = partial(logits, image=images[0])
    model = build("AutoModelForImageClassification", family, run, **settings)
    yield "default", _losses(images, partial(logits, model))


def _wrapped(name: str) -> Iterator[Check]:
    """A model of timm's, as transformers' Trainer saves it."""
    images, usual = photos(), timm.get_pretrained_cfg(name).to_dict()
    config = transformers.TimmWrapperConfig(
        architecture=name, pretrained_cfg=usual, id2label=dict(enumerate(NAMES))
    )
    model = transformers.TimmWrapperForImageClassification(config)
    processor = transformers.TimmWrapperImageProcessor(usual, name)
    enliven(model, lambda _: model(**processor(images[0])))
    model.save_pretrained("model")
    yield "default", _losses(images, lambda image: model(**processor(image)).logits)


def of_timm(name: str) -> Iterator[Check]:
    images, model = photos(), timm.create_model(name, num_classes=3)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    enliven(model, lambda _: model(transform(images[0])[None]))
    timm.models.save_for_hf(model, "model", {"label_names": NAMES}, safe_serialization=True)
    yield "default", _losses(images, lambda image: model(transform(image)[None]))


def of_torchvision(name: str) -> Iterator[Check]:
    """The true boxes and masks are the library's own answers."""
    is_detector = name in models.list_models(module=models.detection)
    is_segmenter = name in models.list_models(module=models.segmentation)
    args = {"transform_input": True} if name == "googlenet" else {}
    offline = {"weights_backbone": None} if is_detector or is_segmenter else {}
    images, model = photos(), models.get_model(name, num_classes=3, **args, **offline)
    transform = next(iter(models.get_model_weights(name))).transforms()
    enliven(model.requires_grad_(False), lambda _: model(transform(images[0])[None]))
    torch.save(model.state_dict(), "model.pt")
    overrides = [f"load.architecture=torchvision:{name}", "data.classes=[x, y, z]"]
    overrides += [f"load.args.{key}={json.dumps(value)}" for key, value in args.items()]

    def answer(image: Image.Image) -> Any:
        return model(transform(image)[None])

    if is_detector:
        boxes = [best_box(number, answer(image)[0]) for number, image in enumerate(images)]
        data = write_coco(images, boxes)
        run = partial(score, "object-detection", data, *overrides, checkpoint="model.pt")
        yield "default", at_least(1, "mar_1", run)
    elif is_segmenter:
        Path("masks").mkdir()
        for number, image in enumerate(images):
            scores = interpolate(answer(image)["out"], image.size[::-1], mode="bilinear")
            Image.fromarray(scores[0].argmax(0).byte().numpy()).save(f"masks/{number}.png")
        overrides.append("data.masks=masks")
        run = partial(score, "segmentation", "images", *overrides, checkpoint="model.pt")
        yield "default", at_least(0.999, "pixel_accuracy", run)
    else:
        yield "default", _losses(images, answer, *overrides, checkpoint="model.pt")
