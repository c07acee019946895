"""Reading, hashing and decoding a folder's images into the disk cache while torch is imported.

The preprocessing is only foreseen, since the model is not loaded yet. If it turns out to be
another, the run asks the cache for other entries, and nothing but spare time is lost.
"""

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from trackeval.commands.job import Job
from trackeval.config.pipeline import ImagePreprocess
from trackeval.data.images import UnreadableSampleError, is_image_name
from trackeval.data.imagesets import walk_files
from trackeval.data.pixels import SMALL_FILE, PixelDecoder
from trackeval.data.preprocess import ImageInput, choose_input
from trackeval.errors import TrackevalError
from trackeval.evaluation.prefetch import prefetched
from trackeval.loading.formats.preprocessing import timm_preprocess
from trackeval.loading.sources.hub import downloaded_file
from trackeval.runs.provenance import cores
from trackeval.utils.disk_cache import DiskCache
from trackeval.utils.files import content_hash
from trackeval.utils.progress import log
from trackeval.utils.text import read_json

_MOST_THREADS = 12


@contextmanager
def decoding_early(job: Job) -> Iterator[Callable[[], None]]:
    """Yield a function that ends it, as the block's end does.

    It is a forked process, since a thread would slow the import by as much as it gains.
    """
    can_fork = sys.platform == "linux" and "torch" not in sys.modules
    if not (can_fork and job.disk and cores() > 1 and (steps := _foreseen_steps(job))):
        yield lambda: None
        return
    arguments = (Path(job.config.settings.data.source), steps, job.disk, os.getpid())
    process = multiprocessing.get_context("fork").Process(target=_decode_all, args=arguments)
    with suppress(OSError):
        process.start()

    def stop() -> None:
        if process.is_alive():
            process.kill()
            process.join()

    try:
        yield stop
    finally:
        stop()


def _foreseen_steps(job: Job) -> ImageInput | None:
    """Only where the pipeline, or a timm model's `config.json`, leaves nothing open."""
    pipeline = job.config.settings
    given = getattr(pipeline.data, "preprocess", None)
    reads_all = not (pipeline.data.limit or job.config.sets or pipeline.evaluate.gpu_decode)
    with suppress(TrackevalError, OSError, ValueError, TypeError):
        if reads_all and isinstance(given, ImagePreprocess) and Path(pipeline.data.source).is_dir():
            stored = timm_preprocess(_timm_config(pipeline.load.checkpoint))
            steps, setting = choose_input(given, [("the checkpoint", stored)], None, Path())
            return None if setting.guessed else steps
    return None


def _timm_config(checkpoint: str) -> dict[str, object]:
    is_on_hub = checkpoint.startswith("hf://")
    path = (
        downloaded_file(checkpoint, "config.json") if is_on_hub else Path(checkpoint, "config.json")
    )
    return dict(read_json(path).get("pretrained_cfg", {})) if path and path.is_file() else {}


def _decode_all(folder: Path, steps: ImageInput, disk: DiskCache, parent: int) -> None:
    """With the time that nothing else wants. Whatever is wrong is left for the run to say."""
    with suppress(BaseException):
        os.nice(19)
        log.disabled = True
        paths = (folder / name for name in walk_files(folder) if is_image_name(name))
        decode = partial(_decode, PixelDecoder(steps, disk))
        for was_new in prefetched(decode, paths, min(cores() - 1, _MOST_THREADS), 0):
            if not was_new or disk.is_full or os.getppid() != parent:
                break


def _decode(decoder: PixelDecoder, path: Path) -> bool:
    """Return False if an earlier run has been here."""
    content = path.read_bytes()
    if len(content) < SMALL_FILE:
        return True
    if decoder.is_cached(digest := content_hash(content)):
        return False
    with suppress(UnreadableSampleError, ValueError):
        decoder.pixels(content, digest, Counter())
    return True
