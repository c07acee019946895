checks:
  - {metric: accuracy, min: 0.7}
  - {metric: accuracy, max_regression: 0.01}
  - {metric: accuracy, slice: label, max_regression: 0.1}
