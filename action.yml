name: trackeval
description: Evaluate a checkpoint, gate it against the champion, and promote it if it passes.
branding: {icon: check-circle, color: green}

inputs:
  pipeline:
    description: The pipeline file.
    required: true
  policy:
    description: The policy file.
    required: true
  champion:
    description: The alias to gate against, such as models:/pets@champion.
    required: true
  checkpoint:
    description: >-
      A file, a folder or an address. A model such as models:/pets stands for each of its versions
      that has no results yet.
  changed:
    description: >-
      Without `checkpoint`: patterns such as checkpoints/*.pt, one on each line. What the push or
      the pull request changed among them is evaluated; if none, but the pipeline, its data or its
      code, the champion's weights are. A line that starts with ! names files that are no checkpoints.
  promote:
    description: Register the checkpoint, and move the alias on a pass. Refused in a pull request.
    default: "false"
  read-only:
    description: Write nothing to the registry, and leave that to a later job through `pending`.
    default: "false"
  approved:
    description: The output `pending` of an earlier job. Only what passed there is promoted.
  reevaluate:
    description: Score the champion first if it has no results on this data.
    default: "true"
  same-recipe:
    description: A champion with no recipe on record has the pipeline's, and may be scored with it.
    default: "false"
  allow-no-baseline:
    description: Go without a champion even if the alias had one, or its name looks misspelt.
    default: "false"
  stop-early:
    description: In a pull request, end an evaluation that is sure to fail.
    default: "false"
  overrides:
    description: KEY=VALUE settings for the pipeline, one on each line.
  comment:
    description: Keep one comment for this pipeline up to date on the pull request.
    default: "true"
  show-samples:
    description: >-
      Let the comment, the summary, the log and the artifact quote the data. By default they do so
      only in a private repository.
  github-token:
    description: The token for the comment, and for fetching files from Git LFS.
    default: ${{ github.token }}
  torch:
    description: >-
      The build of torch. auto takes a CUDA build on a runner with an NVIDIA GPU, and else the
      CPU's. Or cpu, a PyTorch index such as cu130, or pypi.
    default: auto
  python-version:
    description: The version of Python.
    default: "3.11"
  requirements:
    description: A requirements file, for what your own code or storage needs.
  sample-cache-gb:
    description: >-
      How much of the preprocessed samples GitHub's cache keeps for the next job. By default 2, but
      0 in a public repository, whose caches any pull request can read.

outputs:
  verdict:
    description: pass, fail, inconclusive or error; none if there was nothing to evaluate.
    value: ${{ steps.evaluate.outputs.verdict }}
  metrics:
    description: The metrics, as a JSON object.
    value: ${{ steps.evaluate.outputs.metrics }}
  version:
    description: The checkpoint's version in the registry, if this job registered results.
    value: ${{ steps.evaluate.outputs.version }}
  promoted:
    description: true if the alias was moved.
    value: ${{ steps.evaluate.outputs.promoted }}
  run-url:
    description: The run's page in its tracker.
    value: ${{ steps.evaluate.outputs.run-url }}
  run-folder:
    description: The run's folder on the runner.
    value: ${{ steps.evaluate.outputs.run-folder }}
  results:
    description: A JSON list with `checkpoint` and the outputs above, for each checkpoint.
    value: ${{ steps.evaluate.outputs.results }}
  pending:
    description: With `read-only`, the value for a later job's `approved`; empty if it has no work.
    value: ${{ steps.evaluate.outputs.pending }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: environment
      name: Name the environment
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_TORCH: ${{ inputs.torch }}
        INPUT_REQUIREMENTS: ${{ inputs.requirements }}
      run: |
        . "$GITHUB_ACTION_PATH/.github/action-environment.sh"
        exec "$BASE_PYTHON" -I "$GITHUB_ACTION_PATH/trackeval/actions/install.py" name

    - id: plan
      name: See what changed, and fetch its files
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_PIPELINE: ${{ inputs.pipeline }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_CHAMPION: ${{ inputs.champion }}
        INPUT_CHECKPOINT: ${{ inputs.checkpoint }}
        INPUT_CHANGED: ${{ inputs.changed }}
        INPUT_PROMOTE: ${{ inputs.promote }}
        INPUT_READ_ONLY: ${{ inputs.read-only }}
        INPUT_APPROVED: ${{ inputs.approved }}
        INPUT_SHOW_SAMPLES: ${{ inputs.show-samples }}
        INPUT_REEVALUATE: ${{ inputs.reevaluate }}
        INPUT_SAME_RECIPE: ${{ inputs.same-recipe }}
        INPUT_ALLOW_NO_BASELINE: ${{ inputs.allow-no-baseline }}
        INPUT_STOP_EARLY: ${{ inputs.stop-early }}
        INPUT_SAMPLE_CACHE_GB: ${{ inputs.sample-cache-gb }}
        INPUT_OVERRIDES: ${{ inputs.overrides }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_REQUIREMENTS: ${{ inputs.requirements }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
      run: |
        . "$GITHUB_ACTION_PATH/.github/action-environment.sh"
        PYTHONPATH="$GITHUB_ACTION_PATH" exec "$BASE_PYTHON" -P -m trackeval.actions plan 2>&1

    - id: cache
      if: steps.plan.outputs.due != 'false'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.environment.outputs.path }}
        key: ${{ steps.environment.outputs.key }}

    - id: install
      if: steps.plan.outputs.due != 'false'
      name: Install trackeval
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_TORCH: ${{ inputs.torch }}
        INPUT_REQUIREMENTS: ${{ inputs.requirements }}
      run: |
        . "$GITHUB_ACTION_PATH/.github/action-environment.sh"
        exec "$BASE_PYTHON" -I "$GITHUB_ACTION_PATH/trackeval/actions/install.py" install

    # Saved now, since a cache is otherwise saved only by a job that passes.
    - if: steps.plan.outputs.due != 'false' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.environment.outputs.path }}
        key: ${{ steps.environment.outputs.key }}

    - if: steps.plan.outputs.samples != ''
      continue-on-error: true # It only saves time.
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.samples }}
        key: ${{ steps.plan.outputs.samples-key }}
        restore-keys: ${{ steps.plan.outputs.samples-key }}

    - id: evaluate
      name: Evaluate and gate
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        PYTHON: ${{ steps.environment.outputs.python }}
        TRACKEVAL_JOB_ID: ${{ job.check_run_id }}
        INPUT_PIPELINE: ${{ inputs.pipeline }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_CHAMPION: ${{ inputs.champion }}
        INPUT_CHECKPOINT: ${{ inputs.checkpoint }}
        INPUT_CHANGED: ${{ inputs.changed }}
        INPUT_PROMOTE: ${{ inputs.promote }}
        INPUT_READ_ONLY: ${{ inputs.read-only }}
        INPUT_APPROVED: ${{ inputs.approved }}
        INPUT_SHOW_SAMPLES: ${{ inputs.show-samples }}
        INPUT_REEVALUATE: ${{ inputs.reevaluate }}
        INPUT_SAME_RECIPE: ${{ inputs.same-recipe }}
        INPUT_ALLOW_NO_BASELINE: ${{ inputs.allow-no-baseline }}
        INPUT_STOP_EARLY: ${{ inputs.stop-early }}
        INPUT_SAMPLE_CACHE_GB: ${{ inputs.sample-cache-gb }}
        INPUT_OVERRIDES: ${{ inputs.overrides }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_REQUIREMENTS: ${{ inputs.requirements }}
      # One stream, so that the runner sees the log and the commands around it in order. A job that
      # is cancelled signals only the shell, hence `exec`.
      run: |
        . "$GITHUB_ACTION_PATH/.github/action-environment.sh"
        exec "$PYTHON" -P -m trackeval.actions evaluate 2>&1

    - id: upload
      if: always() && steps.evaluate.outputs.artifact != '' && steps.evaluate.outputs.verdict != 'none'
      continue-on-error: true # The alias may have moved by now.
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.evaluate.outputs.artifact }}
        path: ${{ steps.evaluate.outputs.folder }}

    - name: Write the summary and the comment
      if: always() && steps.evaluate.outputs.folder != ''
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        PYTHON: ${{ steps.environment.outputs.python }}
        TRACKEVAL_JOB_ID: ${{ job.check_run_id }}
        INPUT_PIPELINE: ${{ inputs.pipeline }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_FOLDER: ${{ steps.evaluate.outputs.folder }}
        INPUT_VERDICT: ${{ steps.evaluate.outputs.verdict }}
        INPUT_ARTIFACT_URL: ${{ steps.upload.outputs.artifact-url }}
      run: |
        . "$GITHUB_ACTION_PATH/.github/action-environment.sh"
        exec "$PYTHON" -P -m trackeval.actions publish

    - if: always() && steps.evaluate.outputs.samples-key != ''
      continue-on-error: true
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.samples }}
        key: ${{ steps.evaluate.outputs.samples-key }}
