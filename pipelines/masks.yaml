# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# The masks of torchvision's Mask R-CNN, on annotations in COCO's format or in YOLO's.
#   trackeval run pipelines/masks.yaml --checkpoint model.pt --data annotations/instances_val2017.json
task: instance-segmentation
load:
  architecture: torchvision:maskrcnn_resnet50_fpn_v2
