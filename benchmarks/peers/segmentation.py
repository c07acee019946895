"""Mean IoU of an LR-ASPP with 11 classes, image by image: segmentation.py WEIGHTS IMAGES"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.models.segmentation import lraspp_mobilenet_v3_large
from torchvision.transforms.functional import normalize, to_tensor

CLASSES = 11

model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES).eval()
model.load_state_dict(torch.load(sys.argv[1]))
counts = np.zeros(CLASSES**2, np.int64)
with torch.inference_mode():
    for path in sorted(Path(sys.argv[2]).iterdir()):
        pixels = normalize(to_tensor(Image.open(path).convert("RGB")), [0.5] * 3, [0.25] * 3)
        found = model(pixels[None])["out"][0].argmax(0).numpy()
        truth = np.array(Image.open(path.parents[1] / f"masks/{path.stem}.png"), np.int64)
        counts += np.bincount((CLASSES * truth + found)[truth < CLASSES], minlength=CLASSES**2)
matrix = counts.reshape(CLASSES, CLASSES)
print(np.nanmean(matrix.diagonal() / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal())))
