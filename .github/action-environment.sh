# Sourced by each step of action.yml. BASE_PYTHON is setup-python's, and PYTHON the action's own.

# A self-hosted runner's Python does not find its own library without this.
export LD_LIBRARY_PATH="${BASE_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

# Where nothing is installed, the steps need only the standard library and this checkout.
if [ ! -x "${PYTHON:-}" ]; then
  PYTHON="$BASE_PYTHON"
  export PYTHONPATH="$GITHUB_ACTION_PATH"
fi
