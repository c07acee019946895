"""Showing single samples: what was expected, what came out, and a picture where there is one."""

import io
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trackeval.data.images import UnreadableSampleError, decode
from trackeval.metrics.catalog import Family
from trackeval.support.files import content_hash
from trackeval.support.secrets import expand_known

THUMBNAIL_SIDE = 128
_TEXT_CHARACTERS = 500


def describe(family: Family, row: dict[str, Any]) -> dict[str, Any]:
    text = {"text": str(row["text"])[:_TEXT_CHARACTERS]} if row.get("text") is not None else {}
    return {"id": row["id"], **text, **family.describe(row)}


def thumbnail(manifest: Mapping[str, Any], row: Mapping[str, Any]) -> bytes | None:
    """Return a small JPEG, if the very file that was evaluated is still there."""
    if not row.get("image") or not manifest["data"].get("root"):
        return None
    path = Path(expand_known(manifest["data"]["root"]), row["image"])
    try:
        if not path.is_file() or content_hash(content := path.read_bytes()) != row.get("hash"):
            return None
        exif = manifest["model"]["recipe"].get("preprocess", {}).get("exif", False)
        image = decode(content, 3, exif, Counter())
    except (OSError, UnreadableSampleError):
        return None
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=75 if max(image.size) > 64 else 95)
    return buffer.getvalue()
