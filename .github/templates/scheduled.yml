# Evaluates the registry's versions that have no results yet, and promotes those that pass.
# It polls, because MLflow's webhooks cannot send what GitHub requires.
# Replace OWNER/trackeval@000… with your copy of trackeval, at a commit.
name: trackeval on a schedule

on:
  schedule:
    - cron: "17 */6 * * *"
  workflow_dispatch:

permissions: {}

# While a promotion waits for its reviewers, the same versions are not evaluated again.
concurrency:
  group: ${{ github.workflow }}

jobs:
  # Its login may track runs and read the registry, but should not be able to change the registry.
  gate:
    name: Gate
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
    outputs:
      pending: ${{ steps.trackeval.outputs.pending }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - uses: OWNER/trackeval@0000000000000000000000000000000000000000
        id: trackeval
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
          read-only: true

  # Keep the PROMOTE_ secrets in this environment, and limit it to the main branch. Give it
  # required reviewers if a person is to approve each promotion after reading the verdict.
  promote:
    name: Promote
    needs: gate
    if: ${{ !cancelled() && needs.gate.outputs.pending != '' && github.ref == 'refs/heads/main' }}
    environment: production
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
          MLFLOW_TRACKING_USERNAME: ${{ vars.PROMOTE_MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.PROMOTE_MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.PROMOTE_MLFLOW_TRACKING_TOKEN }}
        with:
          pipeline: pipeline.yaml
          policy: policy.yaml
          champion: models:/pets@champion
          checkpoint: models:/pets
          promote: true
          approved: ${{ needs.gate.outputs.pending }}
