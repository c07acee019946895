# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A scikit-learn pipeline that classifies texts, on a table with `text` and `label` columns.
#   trackeval run pipelines/scikit_learn.yaml --checkpoint model.joblib --data reviews.csv
task: text-classification
load:
  predictor: scikit_learn.py:load
