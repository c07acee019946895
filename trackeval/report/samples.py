"""Showing single samples: what was expected, what came out, and an image where there is one."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from trackeval.data.image_files import as_evaluated
from trackeval.errors import TrackevalError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.predict.decoding import decode
from trackeval.predict.errors import UnreadableSampleError
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import MEDIA
from trackeval.summary.scoring import Scoring
from trackeval.utils.secrets import expand_known

THUMBNAIL_SIDE, DRAWN_SIDE = 128, 360
_SHOWN_IMAGES = 12
_TEXT_CHARACTERS = 500


def describe_sample(scoring: Scoring, row: dict[str, Any]) -> dict[str, Any]:
    text = {"text": str(row["text"])[:_TEXT_CHARACTERS]} if row.get("text") is not None else {}
    return {"id": row["id"], **text, **scoring.describe(row)}


def thumbnail(scoring: Scoring, row: dict[str, Any]) -> bytes | None:
    """Return a small JPEG of the sample, or of what the task draws on it."""
    return pictures(scoring, row).get("got")


def pictures(
    scoring: Scoring, row: dict[str, Any], earlier: tuple[Scoring, dict[str, Any]] | None = None
) -> dict[str, bytes]:
    """Small JPEGs by their captions. `earlier` is the baseline's record of the same sample."""
    side = DRAWN_SIDE if scoring.draws else THUMBNAIL_SIDE
    image = _image(scoring.manifest, row, side)
    if not scoring.draws:
        return {"got": _jpeg(image, side)} if image else {}
    drawn = scoring.pictures(row, image)
    if earlier:
        after = drawn.pop("got")
        drawn |= {"before": earlier[0].pictures(earlier[1], image)["got"], "got": after}
    return {caption: _jpeg(each, side) for caption, each in drawn.items()}


def _image(manifest: Manifest, row: Mapping[str, Any], side: int) -> Image.Image | None:
    """If the very file that was evaluated is still there."""
    if not row.get("image") or not manifest.data.root:
        return None
    path = Path(expand_known(manifest.data.root), row["image"])
    try:
        if (content := as_evaluated(path, row.get("hash"))) is None:
            return None
        exif = manifest.model.recipe.preprocess.get("exif", False)
        image = decode(content, 3, exif, Counter(), side)
    except (OSError, UnreadableSampleError, TrackevalError):
        return None
    image.thumbnail((side, side))
    return image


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
