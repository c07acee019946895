# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A detector on annotations in COCO's format.
#   trackeval run pipelines/coco.yaml --data coco/annotations/instances_val2017.json
task: object-detection
load:
  checkpoint: hf://facebook/detr-resnet-50
data:
  preprocess: {size: 480, max_size: 800}
