"""Speech recognition with real models: known error counts, long recordings and other formats.

python -m benchmarks.speech REFERENCE_DATA [--batch-sizes 1 16]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from scipy.signal import resample_poly

import trackeval

KNOWN = {"openai/whisper-tiny": (57, 298), "facebook/wav2vec2-base-960h": (39, 298)}
"""Errors and words, from a plain transformers loop and jiwer."""


def score(model: str, data: Path, *keys: str) -> Any:
    settings = ["track=none", "data.language=en", "data.normalize=english", *keys]
    with tempfile.TemporaryDirectory() as out:
        run = trackeval.run(None, settings, checkpoint=f"hf://{model}", data=data, out=f"{out}/run")
        return run.records().to_pandas().set_index("id")


def write_recordings(clips: Path, folder: Path) -> dict[str, list[str]]:
    """Join the clips into longer files, and return the clips of each."""
    table, rows, members = pd.read_csv(clips / "metadata.csv", index_col="id"), [], {}
    sounds = {name: soundfile.read(clips / file)[0] for name, file in table.file_name.items()}
    ends = np.cumsum([len(each) / 16_000 for each in sounds.values()])
    for name, seconds, rate in (
        ("40s.flac", 40, 16_000),
        ("70s.flac", 70, 16_000),
        ("stereo.mp3", 10, 44_100),
    ):
        members[name] = list(sounds)[: np.searchsorted(ends, seconds) + 1]
        joined = resample_poly(
            np.concatenate([sounds[each] for each in members[name]]), rate, 16_000
        )
        soundfile.write(folder / name, joined if rate == 16_000 else np.c_[joined, joined], rate)
        rows.append({"file_name": name, "text": " ".join(table.text[members[name]])})
    pd.DataFrame(rows).to_csv(folder / "metadata.csv", index=False)
    return members


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 16])
    options = parser.parse_args()
    clips, differs = options.data.absolute() / "more-tasks/librispeech-clips", False
    known = pd.read_csv(clips / "computed-transcripts.csv", index_col="id")
    for model, expected in KNOWN.items():
        for size in options.batch_sizes:
            short = score(model, clips, f"evaluate.batch_size={size}")
            found = (int(short.word_errors.sum()), int(short.words.sum()))
            same = (short.prediction == known[model.partition("/")[2]][short.index]).sum()
            print(f"{model}, batches of {size}: {found}, known {expected}; {same} equal texts")
            differs |= found != expected
        with tempfile.TemporaryDirectory() as folder:
            members = write_recordings(clips, Path(folder))
            for name, row in score(model, Path(folder)).iterrows():
                print(
                    f"  {name}, {row.duration:.0f} s: {row.word_errors} errors in {row.words} "
                    f"words; {short.word_errors[members[name]].sum()} as single clips"
                )
    raise SystemExit(differs)


if __name__ == "__main__":
    main()
