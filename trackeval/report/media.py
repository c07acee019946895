"""A sample's photo and audio, and a run's own images, small enough to put into a page."""

import base64
import io
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from trackeval.data.image_files import as_evaluated
from trackeval.data.photos import size_of
from trackeval.errors import TrackevalError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.predict.decoding import decode
from trackeval.predict.errors import UnreadableSampleError
from trackeval.report.palette import coloured
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import MEDIA
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Drawing
from trackeval.utils.secrets import expand_known

_THUMBNAIL_SIDE, _DRAWN_SIDE = 128, 360
_SHOWN_IMAGES = 12
_LONGEST_CLIP = 1_500_000  # Bytes.
_AUDIO = {b"RIFF": "wav", b"fLaC": "flac", b"OggS": "ogg", b"ID3": "mpeg", b"\xff": "mpeg"}
_UNREADABLE = (OSError, ValueError, UnreadableSampleError, TrackevalError)


def photo(
    manifest: Manifest, row: Mapping[str, Any], side: int, size: tuple[float, float] | None = None
) -> Image.Image | None:
    """Return the sample's image if its file is still there, and has the shape of `size`."""
    exif = manifest.model.recipe.preprocess.get("exif", bool(manifest.data.extra("exif")))
    with suppress(*_UNREADABLE):
        content = _evaluated(manifest, row.get("image"), row) or _imported(manifest, row)
        for is_turned in (exif, not exif) if content else ():
            image = decode(content or b"", 3, is_turned, Counter(), side)
            if size is None or 0.9 < image.width * size[1] / (image.height * size[0]) < 1.1:
                image.thumbnail((side, side))
                return image
    return None


def audio_address(manifest: Manifest, row: Mapping[str, Any], file: str | None) -> str | None:
    """Return a clip as it was evaluated, if it is short and of a kind that browsers play."""
    with suppress(*_UNREADABLE):
        content = _evaluated(manifest, file, row) or b""
        kind = next((kind for start, kind in _AUDIO.items() if content.startswith(start)), None)
        if kind and len(content) <= _LONGEST_CLIP:
            return address(f"audio/{kind}", content)
    return None


def _evaluated(manifest: Manifest, file: str | None, row: Mapping[str, Any]) -> bytes | None:
    if not (file and manifest.data.root):
        return None
    return as_evaluated(Path(expand_known(manifest.data.root), file), row.get("hash"))


def _imported(manifest: Manifest, row: Mapping[str, Any]) -> bytes | None:
    if not (row.get("photo_bytes") and manifest.data.root):
        return None
    path = Path(expand_known(manifest.data.root), row["photo"])
    return path.read_bytes() if size_of(path) == row["photo_bytes"] else None


def thumbnail(scoring: Scoring, row: dict[str, Any]) -> bytes | None:
    """Return a small JPEG of the sample with the model's answer on it, for the trackers."""
    view = scoring.view(row)
    if not (isinstance(view.got, Drawing) and isinstance(view.expected, Drawing)):
        image = photo(scoring.manifest, row, _THUMBNAIL_SIDE)
        return jpeg(image) if image else None
    width, height = view.got.size
    blank = [max(1, round(_DRAWN_SIDE * each / max(width, height))) for each in (width, height)]
    image = photo(scoring.manifest, row, _DRAWN_SIDE, view.got.size)
    picture = image.convert("RGB") if image else Image.new("RGB", (blank[0], blank[1]), "#30343c")
    if view.got.pixels is not None:
        colours = coloured(view.got.pixels).resize(picture.size, Image.Resampling.NEAREST)
        picture = Image.blend(picture, colours.convert("RGB"), 0.6)
    pen, scale = ImageDraw.Draw(picture), picture.width / width
    for shape in (*view.expected.shapes, *view.got.shapes):
        x, y, across, down = (max(-1e4, min(each * scale, 1e4)) for each in shape.box)
        colour = "white" if shape.score is None else "#ff5a52" if shape.fault else "#3be06f"
        pen.rectangle((x, y, x + max(across, 0), y + max(down, 0)), outline=colour, width=2)
        name = " ".join(shape.name.split())[:20]
        pen.text((x + 3, y + 2), name, colour, stroke_width=1, stroke_fill="black")
    return jpeg(picture)


def attached(run: LoadedRun) -> Iterator[tuple[str, str]]:
    """Yield the names and addresses of the first images that callbacks attached."""
    for image in run.manifest.pictures[:_SHOWN_IMAGES]:
        if content := preview(run.path, image.thumbnail):
            yield image.name, address("image/jpeg", content)


def preview(folder: Path, name: str) -> bytes | None:
    """Return a small JPEG of one of a run's own images, if it is there and readable."""
    with suppress(OSError, UnreadableSampleError):
        image = decode((folder / MEDIA / Path(name).name).read_bytes(), 3, False, Counter())
        image.thumbnail((3 * _THUMBNAIL_SIDE,) * 2)
        return jpeg(image)
    return None


def jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=75 if max(image.size) > 64 else 95)
    return buffer.getvalue()


def png_address(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "PNG")
    return address("image/png", buffer.getvalue())


def address(kind: str, content: bytes) -> str:
    """Make a `data:` address, by which a page holds a file."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
