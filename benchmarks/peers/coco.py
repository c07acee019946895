"""One evaluation with pycocotools: python coco.py ANNOTATIONS RESULTS [bbox|segm]"""

import sys

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

truth = COCO(sys.argv[1])
evaluation = COCOeval(truth, truth.loadRes(sys.argv[2]), (*sys.argv[3:], "bbox")[0])
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
print(evaluation.stats[0])
