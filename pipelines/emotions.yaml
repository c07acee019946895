# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A multi-label text classifier, on a table of `text` and `labels`.
#   trackeval run pipelines/emotions.yaml --checkpoint out/final --data comments.csv
task: multi-label
evaluate:
  threshold: 0.3
