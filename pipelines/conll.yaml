# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A tagger on CoNLL's columns, with each document as a group.
#   trackeval run pipelines/conll.yaml --data eng.testb
task: token-classification
load:
  checkpoint: hf://dslim/bert-base-NER
