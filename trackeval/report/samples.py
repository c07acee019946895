"""Showing single samples: what was expected, what came out, and an image where there is one."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from trackeval.data.image_files import as_evaluated
from trackeval.data.images import UnreadableSampleError, decode
from trackeval.errors import TrackevalError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import MEDIA
from trackeval.summary.scoring import Scoring
from trackeval.utils.secrets import expand_known

THUMBNAIL_SIDE = 128
_SHOWN_IMAGES = 12
_TEXT_CHARACTERS = 500


def describe_sample(scoring: Scoring, row: dict[str, Any]) -> dict[str, Any]:
    text = {"text": str(row["text"])[:_TEXT_CHARACTERS]} if row.get("text") is not None else {}
    return {"id": row["id"], **text, **scoring.describe(row)}


def thumbnail(manifest: Manifest, row: Mapping[str, Any]) -> bytes | None:
    """Return a small JPEG, if the very file that was evaluated is still there."""
    if not row.get("image") or not manifest.data.root:
        return None
    path = Path(expand_known(manifest.data.root), row["image"])
    try:
        if (content := as_evaluated(path, row.get("hash"))) is None:
            return None
        exif = manifest.model.recipe.preprocess.get("exif", False)
        image = decode(content, 3, exif, Counter(), THUMBNAIL_SIDE)
    except (OSError, UnreadableSampleError, TrackevalError):
        return None
    return _jpeg(image, THUMBNAIL_SIDE)


def attached(run: LoadedRun) -> Iterator[tuple[str, bytes]]:
    """Yield the names and previews of the first images that callbacks attached."""
    for image in run.manifest.pictures[:_SHOWN_IMAGES]:
        if content := preview(run.path, image.thumbnail):
            yield image.name, content


def preview(folder: Path, name: str) -> bytes | None:
    """Return a small JPEG of one of a run's own images, if it is there and readable."""
    with suppress(OSError, UnreadableSampleError):
        content = (folder / MEDIA / Path(name).name).read_bytes()
        return _jpeg(decode(content, 3, False, Counter()), 3 * THUMBNAIL_SIDE)
    return None


def _jpeg(image: Image.Image, side: int) -> bytes:
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=75 if max(image.size) > 64 else 95)
    return buffer.getvalue()
