# Gates a pull request's changes to checkpoints, code and data, and promotes from the main branch.
# Replace OWNER/trackeval@000… with your copy of trackeval, at a commit.
# Set the repository's variables and secrets under `env` for the tracker that you use.
name: trackeval

# No `paths` filter: GitHub applies it to only part of a large change, and a required check that
# it skips blocks the pull request. The action finds what changed itself.
on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      checkpoint:
        description: A path in the repository, or an address
        required: true

permissions: {}

jobs:
  gate:
    name: Gate
    if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
      pull-requests: write # The comment.
    # In order, so that the comment ends up being about the last push.
    concurrency:
      group: ${{ github.workflow_ref }}
      queue: max
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # The commit to compare with.
          filter: blob:none # Without old files. The action fetches Git LFS's if it needs them.
          persist-credentials: false
      - uses: OWNER/trackeval@0000000000000000000000000000000000000000
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ vars.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
          WANDB_ENTITY: ${{ vars.WANDB_ENTITY }}
          WANDB_API_KEY: ${{ secrets.WANDB_API_KEY }}
        with:
          pipeline: pipeline.yaml
          policy: policy.yaml
          champion: models:/pets@champion
          changed: checkpoints/*.pt

  promote:
    name: Promote
    environment: production # Give it required reviewers to approve each promotion.
    if: github.event_name != 'pull_request' && github.event_name != 'merge_group'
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
          fetch-depth: 0 # The commit to compare with.
          filter: blob:none # Without old files. The action fetches Git LFS's if it needs them.
          persist-credentials: false
      - uses: OWNER/trackeval@0000000000000000000000000000000000000000
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ vars.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
          WANDB_ENTITY: ${{ vars.WANDB_ENTITY }}
          WANDB_API_KEY: ${{ secrets.WANDB_API_KEY }}
        with:
          pipeline: pipeline.yaml
          policy: policy.yaml
          champion: models:/pets@champion
          changed: checkpoints/*.pt
          checkpoint: ${{ inputs.checkpoint }}
          promote: ${{ github.ref == 'refs/heads/main' }}
