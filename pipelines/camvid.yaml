# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A torchvision segmenter that was trained on CamVid, whose value 11 is void.
#   trackeval run pipelines/camvid.yaml --checkpoint model.pt --data test data.masks=testannot
task: segmentation
load:
  architecture: torchvision:deeplabv3_mobilenet_v3_large
  args: {num_classes: 11}
data:
  classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
  ignore: 11
  preprocess: {resize: none, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
