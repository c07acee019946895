# Paths are relative to this file. Evaluate another checkpoint with --checkpoint.
name: digits
load:
  checkpoint: checkpoints/first.pt
  architecture: net.py:build
data:
  source: val
  preprocess: {size: 8, resize: none, channels: 1, mean: 0, std: 1}
summarize:
  metrics: [accuracy, loss, f1_macro]
track:
  mlflow: {uri: "sqlite:///.trackeval/mlflow.db", experiment: digits}
