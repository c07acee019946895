"""Decoding an audio file to one channel, all of it or not at all, and changing its rate."""

import io
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from .errors import UnreadableSampleError

MAX_HOURS = 3
MAX_VALUES = 1 << 30
"""The limit on values in all channels together, since they are decoded at once."""
MAX_BYTES = 1 << 31

_SHORT_CHUNK = re.compile(r"(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)")
_UNKNOWN_SIZE = 0x7FFF0000  # A program that writes to a pipe puts this or more in the header.
_BROKEN_OGG = re.compile(r"lacks an end-of-stream|Corrupted bitstream|hole in")
_OGG_START = b"OggS\x00\x02"
_MP3_TAGS = (b"TAG", b"APETAGEX", b"LYRICS")


class Sound(NamedTuple):
    """One channel, with values from -1 to 1."""

    samples: NDArray[np.float32]
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def at_rate(self, rate: int) -> NDArray[np.float32]:
        return self.samples if rate == self.rate else soxr.resample(self.samples, self.rate, rate)


def sound_of(given: Any) -> Sound:
    """Take a sound as it is, and decode a file's bytes or the file at a path."""
    if isinstance(given, Sound):
        return given
    if isinstance(given, bytes):
        return decode_audio(given)
    if not isinstance(given, str | os.PathLike):
        raise UnreadableSampleError(f"its audio is a {type(given).__name__}, not a path or bytes")
    try:
        return decode_audio(read_audio(os.fspath(given)))
    except UnreadableSampleError as error:
        raise UnreadableSampleError(f"{given}: {error}") from None


def read_audio(path: str) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise UnreadableSampleError(f"is larger than the limit of {MAX_BYTES >> 30} GiB")
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise UnreadableSampleError(getattr(error, "strerror", None) or str(error)) from None


def decode_audio(content: bytes) -> Sound:
    """Decode a file's bytes, and refuse a damaged one, of which libsndfile would return a part."""
    if not content:
        raise UnreadableSampleError("is empty")
    try:
        with soundfile.SoundFile(stream := io.BytesIO(content)) as file:
            _check_length(file.frames, file.channels, file.samplerate)
            # In one call: soundfile seeks after each, which spoils an MP3's next frames.
            channels = file.read(dtype="float32", always_2d=True)
            if fault := _fault(file, len(channels), content, stream.tell()):
                raise UnreadableSampleError(fault)
            return as_sound(channels.T, file.samplerate)
    except soundfile.LibsndfileError as error:
        why = error.error_string.removeprefix("Error : ").rstrip(".")
        raise UnreadableSampleError(
            f"is damaged, or is no WAV, FLAC, MP3 or Ogg file ({why})"
        ) from None


def as_sound(channels: NDArray[Any], rate: int) -> Sound:
    """Average an array that has a row for each channel."""
    _check_length(channels.shape[1], len(channels), rate)
    samples = channels.mean(0, np.float32) if len(channels) > 1 else channels[0]
    if not np.isfinite(samples).all():
        raise UnreadableSampleError("has values that are NaN or infinite")
    return Sound(np.ascontiguousarray(samples, np.float32), rate)


def _check_length(frames: int, channels: int, rate: int) -> None:
    if not frames:
        raise UnreadableSampleError("has no sound: its length is 0")
    if frames >= 1 << 62:
        raise UnreadableSampleError("does not state its length, so it must be encoded again")
    if frames > MAX_HOURS * 3600 * rate:
        hours = frames / rate / 3600
        raise UnreadableSampleError(f"lasts {hours:.2f} hours, beyond the limit of {MAX_HOURS}")
    if frames * channels > MAX_VALUES:
        raise UnreadableSampleError(
            f"has {frames * channels:,} values in its channels, beyond the limit of {MAX_VALUES:,}"
        )


def _fault(file: Any, decoded: int, content: bytes, position: int) -> str | None:
    """Say why what was decoded is not the whole recording."""
    is_cut, is_partly_read = decoded < file.frames, False
    if file.format == "MP3":  # Without a Xing or Info frame, its length is a guess.
        id3 = 10 + sum(b << 7 * n for n, b in enumerate(content[9:5:-1]))
        start = id3 if content.startswith(b"ID3") else 0
        is_cut = is_cut and bool(re.search(b"Xing|Info", content[start : start + 64]))
        has_rest = len(content) - position > 2048 + len(content) // 1000
        is_partly_read = has_rest and not content.startswith(_MP3_TAGS, position)
    elif file.format == "OGG":
        is_cut = is_cut or bool(_BROKEN_OGG.search(file.extra_info))
        is_partly_read = content.count(_OGG_START) > 1
    for stated, present in _SHORT_CHUNK.findall(file.extra_info):
        is_cut = is_cut or int(present) + 128 < int(stated) < _UNKNOWN_SIZE
    if is_cut:
        return "is damaged: a part of its sound is missing"
    if is_partly_read:
        return (
            "can be decoded only in part, as it has several streams or does not state its length, "
            "so it must be converted to WAV or FLAC"
        )
    return None
