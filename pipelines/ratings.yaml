# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A transformers model with one output, on a table of `review`, `stars` and `product`.
#   trackeval run pipelines/ratings.yaml --checkpoint out/final --data reviews.csv
task: regression
data:
  columns: {input: review, label: stars}
  group: product
