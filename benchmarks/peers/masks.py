"""Mask R-CNN, image by image, and pycocotools: masks.py WEIGHTS ANNOTATIONS"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pycocotools.mask import encode
from torchvision.models.detection import maskrcnn_resnet50_fpn
from torchvision.transforms.functional import to_tensor

settings = {"min_size": 320, "rpn_post_nms_top_n_test": 100, "box_detections_per_img": 20}
model = maskrcnn_resnet50_fpn(weights_backbone=None, box_score_thresh=0, **settings).eval()
model.load_state_dict(torch.load(sys.argv[1]))
truth, found = COCO(sys.argv[2]), []
with torch.inference_mode():
    for entry in truth.imgs.values():
        image = Image.open(Path(sys.argv[2]).parent / "val2017" / entry["file_name"]).convert("RGB")
        (result,) = model([to_tensor(image)])
        masks = (result["masks"][:, 0] > 0.5).numpy().view(np.uint8).transpose(1, 2, 0)
        columns = result["labels"].tolist(), result["scores"].tolist()
        found += [
            {"image_id": entry["id"], "category_id": label, "segmentation": mask, "score": score}
            for label, score, mask in zip(*columns, encode(np.asfortranarray(masks)), strict=True)
        ]
evaluation = COCOeval(truth, truth.loadRes(found), "segm")
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
print(evaluation.stats[0])
