"""transformers' detectors and segmenters, with the processor's own labels as the reference.

While trackeval runs the model, a hook checks its first output against the library's, and puts the
training target in the place of each. Whatever the processor pads, crops or shifts, that scores 1.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import one_hot
from torch.nn.modules.module import register_module_forward_hook

from benchmarks.families.images import NAMES, best_box, photos, processor_of, write_coco
from benchmarks.families.tiny import Check, DiffersError, at_least, build, families_of, score

_SQUARE, _WIDE = {"height": 128, "width": 128}, {"height": 64, "width": 96}
_DETECTION = {
    "default": {},
    "padded": {"size": {"max_height": 128, "max_width": 128}, "do_pad": True, "pad_size": _SQUARE},
}
_SEGMENTATION = {
    "default": {},
    "reduced labels": {"do_reduce_labels": True},
    "cropped": {
        "do_center_crop": True,
        "size": {"height": 160, "width": 160},
        "crop_size": _SQUARE,
    },
    "padded": {"size": _WIDE, "pad_size": _SQUARE},
    "padded evenly": {"size": _WIDE, "do_pad": True, "size_divisor": 128},
    "split": {
        "do_split_image": True,
        "do_pad": False,
        "size": {"shortest_edge": 128, "longest_edge": None},
    },
}
_COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
_SCORES = ("logits", "class_queries_logits", "masks_queries_logits", "pred_boxes", "pred_masks")


def _with_targets(model: Any, target: Callable[[Any, Any], None], run: Callable[[], Any]) -> Any:
    problems, is_first = [], [True]

    def hook(module: Any, args: Any, named: Any, output: Any) -> Any:
        if type(module) is not type(model) or module is model:
            return output
        if is_first and is_first.pop():
            own = model(*args, **named)
            names = (name for name in _SCORES if name in own)
            problems.extend(n for n in names if not torch.allclose(own[n], output[n], 1e-3, 1e-3))
        target(args[0] if args else named["pixel_values"], output)
        return output

    with register_module_forward_hook(hook, with_kwargs=True):
        result = run()
    if problems or is_first:
        raise DiffersError(f"not the library's: {problems}")
    return result


def _processor(family: str, **settings: Any) -> Any:
    """Return the family's processor with each of its usual sizes at 128 pixels, to save time."""
    usual = processor_of(family)
    sizes = {name: dict(getattr(usual, name) or {}) for name in ("size", "crop_size")}
    small = {name: dict.fromkeys(size, 128) for name, size in sizes.items() if size}
    void = {"ignore_index": 255} if "ignore_index" in usual.valid_kwargs.__annotations__ else {}
    square = {"do_pad": True} if family.startswith("eomt") else {}  # It takes no other shape.
    square |= {"size": _SQUARE} if family == "rf_detr" else {}  # As it is published.
    return processor_of(family, **small | void | square | settings)


def _built(auto_class: str, family: str, image: Image.Image) -> Any:
    inputs = _processor(family)(image, return_tensors="pt")
    settings = {"id2label": dict(enumerate(NAMES)), "image_size": inputs.pixel_values.shape[-1]}
    settings |= {"num_queries": 12, "group_detr": 1, "num_denoising": 0}
    return build(auto_class, family, lambda model: model(**inputs), **settings)


def detector(family: str) -> Iterator[Check]:
    images = photos()
    model = _built("AutoModelForObjectDetection", family, images[0])
    if "annotations" not in inspect.signature(_processor(family).preprocess).parameters:
        yield "default, against its own answers", _own_boxes(model, _processor(family), images)
        return
    boxes = [
        {"image_id": n, "category_id": 2 * n, "bbox": [20, 30 + n, 40, 50], "area": 2000}
        for n in range(2)
    ]
    run = partial(score, "object-detection", write_coco(images, boxes))
    for name, settings in _DETECTION.items():
        processor = _processor(family, **settings)
        made = [
            processor(image, {"image_id": 0, "annotations": [box]}, return_tensors="pt")
            for image, box in zip(images, boxes, strict=True)
        ]
        if not _can_run(model, made[0].pixel_values, name):
            continue
        target = partial(_true_boxes, made)
        yield name, at_least(0.9999, "map", partial(_with_targets, model, target, run))


@torch.no_grad()
def _own_boxes(model: Any, processor: Any, images: list[Image.Image]) -> Callable[[], None]:
    """For a processor that makes no labels, the library's best detections are the true boxes."""
    boxes = []
    for number, image in enumerate(images):
        output = model(pixel_values=processor(image, return_tensors="pt").pixel_values)
        size = torch.tensor([image.size[::-1]])
        (found,) = processor.post_process_object_detection(output, threshold=0, target_sizes=size)
        boxes.append(best_box(number, found))
    return at_least(1, "mar_1", partial(score, "object-detection", write_coco(images, boxes)))


def _can_run(model: Any, pixels: Any, setting: str) -> bool:
    """Whether the library itself can run the model with a setting, as it has with the default."""
    try:
        with torch.no_grad():
            return setting == "default" or bool(model(pixels))
    except (ValueError, RuntimeError):
        return False


def _true_boxes(made: list[Any], pixels: Any, output: Any) -> None:
    """An input that the processor did not make has no boxes."""
    output.logits.fill_(-20)
    output.logits[..., len(NAMES) :] = 0  # The class for no object, if the family has one.
    for row, image in enumerate(pixels):
        for labels in (each.labels[0] for each in made if torch.equal(each.pixel_values[0], image)):
            output.logits[row, 0, labels["class_labels"][0]] = 20
            output.pred_boxes[row, 0] = labels["boxes"][0]


def segmenter(family: str) -> Iterator[Check]:
    """Each class has a colour, so the target of any pixel of the model's input is known."""
    Path("images").mkdir()
    Path("masks").mkdir()
    blocks = np.array([[0, 1, 2, 0, 1], [2, 0, 1, 2, 0]], np.uint8)
    classes = np.kron(blocks, np.ones((96, 64), np.uint8))
    (image := Image.fromarray(_COLOURS[classes])).save("images/0.png")
    kind = "Semantic" if family in families_of("SEMANTIC_SEGMENTATION") else "Universal"
    model = _built(f"AutoModelFor{kind}Segmentation", family, image)
    run = partial(score, "segmentation", "images", "data.masks=masks")
    usual = _processor(family)
    for name, settings in _SEGMENTATION.items():
        if not all(key in usual.valid_kwargs.__annotations__ for key in settings):
            continue
        processor = _processor(family, **settings)
        try:
            pixels = processor(image, return_tensors="pt").pixel_values
        except TypeError:  # The processor takes no size of this form.
            continue
        is_idle = name.startswith("padded") and pixels.shape[2:] != (128, 128)
        if is_idle or not _can_run(model, pixels, name):
            continue
        values = np.arange(3, dtype=np.uint8) + (name == "reduced labels")
        Image.fromarray(values[classes]).save("masks/0.png")
        target = partial(_true_masks, _palette(processor, values))
        yield name, at_least(0.95, "pixel_accuracy", partial(_with_targets, model, target, run))


def _palette(processor: Any, values: Any) -> Any:
    """Return what the processor makes of each colour, in the order of its labels for them."""
    palette = torch.zeros(3, 3)
    for number, (colour, value) in enumerate(zip(_COLOURS, values, strict=True)):
        image, label = Image.new("RGB", (64, 64), tuple(colour)), number
        if getattr(processor, "do_reduce_labels", False):
            made = processor(image, Image.new("L", (64, 64), int(value)), return_tensors="pt")
            labels = made["labels" if "labels" in made else "class_labels"][0].flatten()
            label = int(labels.mode().values)
        pixels = processor(image, return_tensors="pt").pixel_values[0]
        palette[label] = pixels[:, pixels.shape[1] // 3, pixels.shape[2] // 3]
    return palette


def _true_masks(palette: Any, pixels: Any, output: Any) -> None:
    distances = (pixels[:, None] - palette[:, :, None, None]).square().sum(2)
    masks = 40.0 * one_hot(distances.min(1).indices, 3).permute(0, 3, 1, 2) - 20
    classes = 20 * torch.eye(3, 4).expand(len(pixels), 3, 4)
    if "masks_queries_logits" in output:
        output.masks_queries_logits, output.class_queries_logits = masks, classes
    elif "pred_masks" in output:
        output.pred_masks, output.logits = masks, classes
    else:
        output.logits = masks


def instance_segmenter(family: str) -> Iterator[Check]:
    """Each class has a stripe of its colour, and a fourth object lies over the first two."""
    Path("images").mkdir()
    stripes = np.kron(np.array([[0, 1, 2]]), np.ones((192, 100), np.uint8))
    (image := Image.fromarray(_COLOURS[stripes])).save("images/0.png")
    objects = [
        {"image_id": 0, "category_id": n, "segmentation": [[a, 0, b, 0, b, 192, a, 192]]}
        for n, a, b in ((0, 0, 100), (1, 100, 200), (2, 200, 300), (0, 0, 200))
    ]
    kind = "Instance" if family in families_of("INSTANCE_SEGMENTATION") else "Universal"
    model = _built(f"AutoModelFor{kind}Segmentation", family, image)
    run = partial(score, "instance-segmentation", write_coco([image], objects))
    for name in ("default", "padded"):
        processor = _processor(family, **_SEGMENTATION[name])
        try:
            pixels = processor(image, return_tensors="pt").pixel_values
        except TypeError:  # The processor takes no size of this form.
            continue
        if (name == "padded" and pixels.shape[2:] != (128, 128)) or not _can_run(
            model, pixels, name
        ):
            continue
        target = partial(_true_instances, _palette(processor, np.arange(3)))
        yield name, at_least(0.9, "map", partial(_with_targets, model, target, run))


def _true_instances(palette: Any, pixels: Any, output: Any) -> None:
    distances = (pixels[:, None] - palette[:, :, None, None]).square().sum(2)
    stripes = one_hot(distances.min(1).indices, 3).permute(0, 3, 1, 2)
    masks = 40.0 * torch.cat([stripes, stripes[:, :1] + stripes[:, 1:2]], 1) - 20
    has_queries = "masks_queries_logits" in output
    count = output["class_queries_logits" if has_queries else "logits"].shape[-1]
    classes = 40.0 * one_hot(torch.tensor([[0, 1, 2, 0]]), count) - 20
    if has_queries:
        output.masks_queries_logits, output.class_queries_logits = masks, classes
    else:
        output.pred_masks, output.logits = masks, classes


def pose_estimator(family: str) -> Iterator[Check]:
    """The true keypoints are the library's own answers, and must be met within half a pixel."""
    images, boxes, objects = photos(), [[5.0, 10, 40, 60], [30.0, 5, 45, 70]], []
    processor = processor_of(family, size={"height": 64, "width": 48})

    def output_for(model: Any, image: Image.Image) -> Any:
        return model(processor(image, boxes=[boxes], return_tensors="pt").pixel_values)

    run = partial(output_for, image=images[0])
    model = build("AutoModelForPoseEstimation", family, run, id2label=dict(enumerate(NAMES)))
    for number, image in enumerate(images):
        output = output_for(model.requires_grad_(False), image)
        (poses,) = processor.post_process_pose_estimation(output, boxes=[boxes])
        for box, pose in zip(boxes, poses, strict=True):
            points = np.insert(pose["keypoints"].numpy(), 2, 2, axis=1).ravel().tolist()
            objects.append({"image_id": number, "category_id": 1, "bbox": box, "keypoints": points})
    keys = ("keypoints", write_coco(images, objects), "data.sigmas=[0.02, 0.02, 0.02]")
    for size in (1, 2):
        run = partial(score, *keys, f"evaluate.batch_size={size}")
        yield f"batches of {size}", at_least(0.9999, "map", run)
