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
  # Its login may track runs and read the registry, but should not be able to change the registry.
  gate:
    name: Gate
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
      pull-requests: write # The comment.
    # In order, so that the comment, and the last promotion, are about the last push.
    concurrency:
      group: ${{ github.workflow_ref }}
      queue: max
    outputs:
      pending: ${{ steps.trackeval.outputs.pending }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # The commit to compare with.
          filter: blob:none # Without old files. The action fetches Git LFS's if it needs them.
          persist-credentials: false
      - uses: OWNER/trackeval@0000000000000000000000000000000000000000
        id: trackeval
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
          fetch-depth: 0 # The commit to compare with.
          filter: blob:none # Without old files. The action fetches Git LFS's if it needs them.
          persist-credentials: false
      - uses: OWNER/trackeval@0000000000000000000000000000000000000000
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ vars.PROMOTE_MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.PROMOTE_MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.PROMOTE_MLFLOW_TRACKING_TOKEN }}
          WANDB_ENTITY: ${{ vars.WANDB_ENTITY }}
          WANDB_API_KEY: ${{ secrets.PROMOTE_WANDB_API_KEY }}
        with:
          pipeline: pipeline.yaml
          policy: policy.yaml
          champion: models:/pets@champion
          changed: checkpoints/*.pt
          checkpoint: ${{ inputs.checkpoint }}
          promote: true
          approved: ${{ needs.gate.outputs.pending }}
