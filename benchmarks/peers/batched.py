"""Careful batched scripts for any device: python batched.py CASE DEVICE PRECISION MODEL DATA

Each prints its result, and the seconds that its loop took, as JSON.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader

case, device, precision, source, data = sys.argv[1:]
dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
on_gpu, cores = device != "cpu", len(os.sched_getaffinity(0))


def loader(samples, batch_size, **options):
    return DataLoader(samples, batch_size, num_workers=cores, pin_memory=on_gpu, **options)


def moved(tensor):
    return tensor.to(device, dtype if tensor.is_floating_point() else None, non_blocking=True)


def loading():
    """The usual DataLoader, and no model at all."""
    from torchvision import datasets, transforms

    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    photos = datasets.ImageFolder(
        data, transforms.Compose([*steps, transforms.Normalize(0.5, 0.25)])
    )
    yield
    yield sum(len(moved(images)) for images, _ in loader(photos, 128 if on_gpu else 32))


def classification():
    """timm's own loader, which sends bytes and normalises on the device, in channels last."""
    import timm

    model = timm.create_model(f"local-dir:{source}", pretrained=True).eval()
    model.to(device, dtype, memory_format=torch.channels_last)
    batches = timm.data.create_loader(
        timm.data.create_dataset("", data),
        batch_size=256 if on_gpu else 8,
        num_workers=cores if on_gpu else 1,
        pin_memory=on_gpu,
        device=torch.device(device),
        img_dtype=dtype,
        **timm.data.resolve_model_data_config(model),
    )
    torch.backends.cudnn.benchmark, loss = True, 0
    yield
    for images, labels in batches:
        logits = model(images.contiguous(memory_format=torch.channels_last))
        loss += torch.nn.functional.cross_entropy(logits.float(), labels, reduction="sum")
    yield float(loss) / len(batches.dataset)


def perplexity():
    """Windows of 1,024 tokens every 512. Only the logits that are scored are computed."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype, device_map=device)
    tokens = AutoTokenizer.from_pretrained(source)(Path(data).read_text(), return_tensors="pt")
    windows, total = moved(tokens.input_ids[0]).unfold(0, 1024, 512), 0
    yield
    for batch, scored in [
        (windows[:1], 1023),
        *((x, 512) for x in windows[1:].split(8 if on_gpu else 1)),
    ]:
        logits = model(batch, logits_to_keep=scored + 1, use_cache=False).logits[:, :-1]
        pairs = logits.flatten(0, 1).float(), batch[:, -scored:].flatten()
        total += torch.nn.functional.cross_entropy(*pairs, reduction="sum")
    yield math.exp(float(total) / (tokens.input_ids.numel() - 1))


class Scenes:
    """Images of one size, each through the processor, with its number and any mask."""

    def __init__(self):
        from transformers import AutoImageProcessor

        self.processor = AutoImageProcessor.from_pretrained(source)
        self.files = sorted(Path(data, "images").iterdir())

    def __len__(self):
        return len(self.files)

    def __getitem__(self, number):
        import numpy as np
        from PIL import Image

        file = self.files[number]
        pixels = self.processor(Image.open(file), return_tensors="pt")["pixel_values"][0]
        if case == "detection":
            return pixels, number
        return pixels, np.array(Image.open(Path(data, "masks", f"{file.stem}.png")))


def detection():
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval
    from transformers import AutoModelForObjectDetection

    model = AutoModelForObjectDetection.from_pretrained(source, dtype=dtype, device_map=device)
    scenes, truth, found = Scenes(), COCO(Path(data, "boxes.json")), []
    yield
    for pixels, numbers in loader(scenes, 32 if on_gpu else 4):
        output = model(moved(pixels))
        output.logits, output.pred_boxes = output.logits.float(), output.pred_boxes.float()
        sizes = [(480, 640)] * len(pixels)
        results = scenes.processor.post_process_object_detection(output, -1.0, sizes)
        for number, result in zip(numbers.tolist(), results, strict=True):
            result["boxes"][:, 2:] -= result["boxes"][:, :2]
            columns = (result[name].tolist() for name in ("labels", "boxes", "scores"))
            found += [
                {"image_id": number, "category_id": label, "bbox": box, "score": score}
                for label, box, score in zip(*columns, strict=True)
            ]
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    yield evaluation.stats[0]


def segmentation():
    from transformers import AutoModelForSemanticSegmentation as Auto

    model = Auto.from_pretrained(source, dtype=dtype, device_map=device)
    scenes, classes, counts = Scenes(), model.config.num_labels, 0
    yield
    for pixels, masks in loader(scenes, 32 if on_gpu else 4):
        logits, masks = model(moved(pixels)).logits.float(), moved(masks).long()
        said = torch.nn.functional.interpolate(logits, masks.shape[1:], mode="bilinear").max(1)[1]
        counts += torch.bincount((classes * masks + said).flatten(), minlength=classes**2)
    matrix = counts.view(classes, classes)
    yield float((matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())).nanmean())


with torch.inference_mode():
    next(steps := globals()[case]())
    started = time.perf_counter()
    print(json.dumps({"result": next(steps), "seconds": time.perf_counter() - started}))
