# Evaluates the registry's versions that have no results yet, and promotes those that pass.
# It polls, because MLflow's webhooks cannot send what GitHub requires.
# Replace OWNER/trackeval@000… with your copy of trackeval, at a commit.
name: trackeval on a schedule

on:
  schedule:
    - cron: "17 */6 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  evaluate:
    name: Evaluate
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
    # One promotion at a time. Without `queue`, a newer job would cancel the one that waits.
    concurrency:
      group: trackeval-promote
      queue: max
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - uses: OWNER/trackeval@0000000000000000000000000000000000000000
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ vars.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
        with:
          pipeline: pipeline.yaml
          policy: policy.yaml
          champion: models:/pets@champion
          checkpoint: models:/pets
          promote: true
