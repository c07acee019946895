# yaml-language-server: $schema=../schemas/trackeval-policy.json
# The policy for pipelines/release.yaml.
candidates: auto
checks:
  - {metric: recall, set: clean, min: 0.8}           # at the fitted threshold
  - {metric: fpr, set: clean, max: 0.1}
  - {metric: accuracy, set: clean, max_regression: 0.02}
  - {metric: accuracy, set: typos, max_relative_regression: 0.03}
  - {metric: f1, set: clean, per_class: true, max_regression: 0.05}
  - {metric: broken, set: must-pass, max: 0}
  - {metric: latency_p95_ms, set: clean, max: 200}
  - {metric: latency_p50_ms, set: clean, max_relative_regression: 0.2}
