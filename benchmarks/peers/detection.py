"""A transformers detector, image by image, and pycocotools: detection.py MODEL ANNOTATIONS"""

import sys
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, AutoModelForObjectDetection

model = AutoModelForObjectDetection.from_pretrained(sys.argv[1]).eval()
size = {"shortest_edge": 480, "longest_edge": 800}
processor = AutoImageProcessor.from_pretrained(sys.argv[1], size=size)
truth, found = COCO(sys.argv[2]), []
with torch.inference_mode():
    for entry in truth.imgs.values():
        image = Image.open(Path(sys.argv[2]).parent / "val2017" / entry["file_name"]).convert("RGB")
        output = model(**processor(image, return_tensors="pt"))
        (result,) = processor.post_process_object_detection(output, -1.0, [image.size[::-1]])
        result["boxes"][:, 2:] -= result["boxes"][:, :2]
        columns = (result[name].tolist() for name in ("labels", "boxes", "scores"))
        found += [
            {"image_id": entry["id"], "category_id": label, "bbox": box, "score": score}
            for label, box, score in zip(*columns, strict=True)
        ]
evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
print(evaluation.stats[0])
