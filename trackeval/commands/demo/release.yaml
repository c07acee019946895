# The same model on two sets. Each becomes an ordinary run, and one verdict covers both.
name: digits
load:
  checkpoint: checkpoints/sensitive.pt
  architecture: net.py:build
data:
  preprocess: {size: 8, resize: none, channels: 1, mean: 0, std: 1}
sets:
  clean: {source: val}
  noisy: {source: noisy}
summarize:
  metrics: [accuracy, loss, f1_macro]
track:
  mlflow: {uri: "sqlite:///.trackeval/mlflow.db", experiment: digits}
