# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A whole release rule for a text classifier of two classes. Its policy is release-policy.yaml.
#   trackeval run pipelines/release.yaml --out runs/next
#   trackeval promote runs/next --to models:/reviews@champion \
#     --policy pipelines/release-policy.yaml --reevaluate pipelines/release.yaml
# Each table has the columns `text` and `label`. Name yours here, or as sets.clean.source=….
task: text-classification
load:
  checkpoint: hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english
sets:
  clean: {source: reviews/test.csv}
  calibration: {source: reviews/calibration.csv}
  typos: {source: reviews/typos.csv}
  must-pass: {source: reviews/must-pass.csv}
evaluate:
  threshold: {fpr: 0.05, fit_on: calibration}
  latency: true
