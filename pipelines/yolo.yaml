# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A detector that Ultralytics trained and runs. Install it yourself: pip install ultralytics
#   trackeval run pipelines/yolo.yaml --checkpoint weights/best.pt --data instances_val.json
# For its masks or its keypoints, add task=instance-segmentation or task=keypoints.
task: object-detection
load:
  predictor: yolo.py:load
