"""Running the product on the device of `simulated_gpu.py`, which no setting can name."""

import gc
import multiprocessing
import os
import re
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import pytest

import trackeval


@contextmanager
def simulated_gpu():
    """Yield a function that calls one of those below in a process whose best device is that one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # Or freed memory would hide a peak.
            pool.submit(_install).result()
        yield lambda *call: pool.submit(_call, Path.cwd(), dict(os.environ), *call).result()


def run(pipeline, settings=()):
    """Return a run's folder, and who waited for the device while batches were started."""
    _waits.clear()
    return trackeval.run(pipeline, list(settings)).path.absolute(), set(_waits)


def run_with_room(room, pipeline):
    """Run on a device that has no room for a tensor of more bytes."""
    from tests.kit.simulated_gpu import queue

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "room", room)
        return run(pipeline)


def serve(reference, inputs):
    """Return a version's answers, and whether the device has worked on them."""
    from tests.kit.simulated_gpu import queue

    served, before = trackeval.load(reference, allow_code=True), queue.given
    return served.predict(inputs), queue.given > before


def load(path, head, settings, on_device):
    """Load a checkpoint as stored. Returns the host's peak, the digest, and weights' sums."""
    from tests.kit.simulated_gpu import CPU, DEVICE
    from trackeval.config.pipeline import Load
    from trackeval.loading.model import load_model
    from trackeval.predict.building.half import stored_precision

    device, given = DEVICE if on_device else CPU, Load(checkpoint=path, **settings)
    with _peak_of_anonymous_memory() as peak:
        model = load_model(Path(path), given, head, precision=stored_precision, device=device)
    weights = dict(model.module.named_parameters())
    assert {each.device for each in weights.values()} == {device}
    sums = {name: (each.dtype, each.double().sum().item()) for name, each in weights.items()}
    return max(peak), model.digest, sums


_waits = Counter()


def _call(folder, environment, function, *arguments):
    os.chdir(folder)
    os.environ.update(environment)
    return function(*arguments)


def _install():
    from tests.kit.simulated_gpu import DEVICE, queue
    from trackeval.loading import placement

    placement.choose_device = lambda *_: DEVICE

    from trackeval.engine.scorer import Scorer
    from trackeval.predict import version
    from trackeval.predict.runtime import Runtime
    from trackeval.recipes.job_model import JobRuntime
    from trackeval.tasks.retrieval.corpus_pass import CorpusPass

    def watched(method):
        @wraps(method)
        def call(*given):
            before = queue.waits.copy()
            result = method(*given)
            _waits.update(queue.waits - before)
            return result

        return call

    def fetch(runtime, columns, start=Runtime.fetch):
        with queue.overlapping():
            copies, given = start(runtime, columns)(), queue.given

        def wait():
            queue.done = max(queue.done, given)
            return copies

        return wait

    version._best_device, JobRuntime.lag, Runtime.fetch = lambda: DEVICE, 1, fetch
    Runtime.move, Runtime.stack = map(queue.overlapping(), (Runtime.move, Runtime.stack))
    Scorer.next_outcome = watched(Scorer.next_outcome)
    CorpusPass.begin, CorpusPass.collect = map(watched, (CorpusPass.begin, CorpusPass.collect))


@contextmanager
def _peak_of_anonymous_memory():
    """Yield a list that gets, every millisecond, by how many bytes that memory has grown."""

    def held():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def watch():
        while not done.wait(0.001):
            grown.append(held() - before)

    gc.collect()
    before, grown, done = held(), [0], threading.Event()
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield grown
    finally:
        done.set()
        watcher.join()
