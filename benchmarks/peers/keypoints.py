"""ViTPose on each image's true boxes, and pycocotools: keypoints.py MODEL ANNOTATIONS"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, VitPoseForPoseEstimation

model = VitPoseForPoseEstimation.from_pretrained(sys.argv[1]).eval()
processor = AutoImageProcessor.from_pretrained(sys.argv[1])
truth, found = COCO(sys.argv[2]), []
with torch.inference_mode():
    for number, people in truth.imgToAnns.items():
        boxes = [[each["bbox"] for each in people if not each["iscrowd"]]]
        path = Path(sys.argv[2]).parent / "val2017" / truth.imgs[number]["file_name"]
        output = model(**processor(Image.open(path).convert("RGB"), boxes, return_tensors="pt"))
        for pose in processor.post_process_pose_estimation(output, boxes)[0]:
            points = torch.column_stack([pose["keypoints"], pose["scores"]]).flatten().tolist()
            score = pose["scores"][pose["scores"] > 0.2].mean().nan_to_num().item()
            found.append(
                {"image_id": number, "category_id": 1, "keypoints": points, "score": score}
            )
evaluation = COCOeval(truth, truth.loadRes(found), "keypoints")
evaluation.params.kpt_oks_sigmas = np.full(17, 0.5)
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
print(evaluation.stats[0])
