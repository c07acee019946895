# Evaluates the versions that are linked to a W&B collection, and promotes those that pass.
# Replace OWNER/trackeval@000… with your copy of trackeval, at a commit.
#
# In W&B, add a webhook for https://api.github.com/repos/OWNER/REPOSITORY/dispatches whose access
# token may write this repository's contents. Then add an automation for "a new version is linked
# to a collection", with this payload:
#
#   {"event_type": "trackeval", "client_payload": {"version": "${artifact_version_string}"}}
#
# The payload only names the workflow run. It may end in an alias that has moved on by now, so the
# job asks the registry for every version that has no results.
name: trackeval from W&B
run-name: trackeval for ${{ github.event.client_payload.version }}

on:
  repository_dispatch:
    types: [trackeval]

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
          WANDB_ENTITY: ${{ vars.WANDB_ENTITY }}
          WANDB_API_KEY: ${{ secrets.WANDB_API_KEY }}
        with:
          pipeline: pipeline.yaml
          policy: policy.yaml
          champion: wandb://wandb-registry-model/pets:champion
          checkpoint: wandb://wandb-registry-model/pets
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
          WANDB_ENTITY: ${{ vars.WANDB_ENTITY }}
          WANDB_API_KEY: ${{ secrets.PROMOTE_WANDB_API_KEY }}
        with:
          pipeline: pipeline.yaml
          policy: policy.yaml
          champion: wandb://wandb-registry-model/pets:champion
          checkpoint: wandb://wandb-registry-model/pets
          promote: true
          approved: ${{ needs.gate.outputs.pending }}
