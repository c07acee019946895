"""Whether a slow tracker slows the evaluation loop. Run from the repository's root:

    python -m benchmarks.slow_tracker --data IMAGENET_FOLDERS

A real MLflow server and the W&B stand-in each sit behind a proxy that holds every request for two
seconds. The loop's own time is compared with an untracked run's, alternately.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import trackeval
from tests.kit.servers import FaultyProxy, mlflow_server
from tests.kit.wandb_standin import API_KEY, WandbStandIn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--checkpoint", default="hf://timm/resnet18.a1_in1k")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false")
    with tempfile.TemporaryDirectory() as scratch, mlflow_server(Path(scratch)) as server:
        mlflow, wandb = FaultyProxy(server), FaultyProxy(WandbStandIn().url)
        mlflow.fault = wandb.fault = lambda _: time.sleep(2)
        os.environ.update(WANDB_BASE_URL=wandb.url, WANDB_API_KEY=API_KEY, WANDB_DIR=scratch)
        settings = {
            "untracked": ["track=none"],
            "slow MLflow": [f"track.mlflow.uri={mlflow.url}", "track.timeout=1"],
            "slow W&B": ["track.wandb.project=benchmark", "track.timeout=1"],
        }
        times: dict[str, list[float]] = {name: [] for name in settings}
        for repeat in range(options.repeats):
            for name, overrides in settings.items():
                out = Path(scratch, f"{name}-{repeat}")
                run = trackeval.run(
                    None, overrides, checkpoint=options.checkpoint, data=options.data, out=out
                )
                times[name].append(run.to_dict()["seconds"])
    for name, each in times.items():
        ratio = statistics.median(a / b for a, b in zip(each, times["untracked"], strict=True))
        print(f"{name}: loop {statistics.median(each):.2f} s, ratio to untracked {ratio:.2f}")


if __name__ == "__main__":
    main()
