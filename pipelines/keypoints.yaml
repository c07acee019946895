# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A pose model with five keypoints of its own. COCO's 17 need no sigmas.
#   trackeval run pipelines/keypoints.yaml --checkpoint model.pt --data faces.json
task: keypoints
load:
  architecture: torchvision:keypointrcnn_resnet50_fpn
data:
  classes: [background, face]
  sigmas: [0.025, 0.025, 0.026, 0.035, 0.035]
