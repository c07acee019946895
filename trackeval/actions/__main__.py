"""Running one of the action's steps. Each imports only what it needs."""

import sys
from collections.abc import Sequence

from trackeval.actions import runner
from trackeval.actions.plan import end_if_idle, plan
from trackeval.errors import TrackevalError, UsageError, describe_os_error


def main(arguments: Sequence[str]) -> int:
    try:
        match arguments:
            case ["plan"]:
                return plan()
            case ["evaluate"]:
                if end_if_idle():
                    return 0
                from trackeval.actions.evaluate import evaluate_checkpoints

                return evaluate_checkpoints()
            case ["publish"]:
                from trackeval.actions.publish import publish

                return publish()
        raise UsageError("Name one step: plan, evaluate or publish.")
    except TrackevalError as error:
        runner.annotate("error", str(error))
        return error.exit_code
    except OSError as error:
        runner.annotate("error", describe_os_error(error))
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
