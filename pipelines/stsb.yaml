# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# An encoder on a table of `sentence1`, `sentence2` and `score`, such as STS-B.
#   trackeval run pipelines/stsb.yaml --data stsb/test.csv
task: similarity
load:
  checkpoint: hf://sentence-transformers/all-MiniLM-L6-v2
