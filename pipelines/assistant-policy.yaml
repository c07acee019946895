# yaml-language-server: $schema=../schemas/trackeval-policy.json
# For assistant.yaml. The sets have different tasks, so each check names its own.
checks:
  - {metric: loss, set: loss, max_relative_regression: 0.05}
  - {metric: exact_match, set: answers, max_regression: 0.03}
  - {metric: json_valid, set: json, min: 0.95}
  - {metric: accuracy, set: quiz, max_regression: 0.03}
