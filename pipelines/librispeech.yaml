# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A speech model on a folder of clips, whose metadata.csv has `file_name`, `text` and `speaker`.
#   trackeval run pipelines/librispeech.yaml --data clips
task: speech-recognition
load:
  checkpoint: hf://openai/whisper-tiny
data:
  language: en
  normalize: english
  group: speaker
