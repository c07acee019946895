"""transformers' speech models. The library gets one clip at a time, and trackeval all at once."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, models

from benchmarks.families.tiny import Check, DiffersError, build, families_of, score

_TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"abcdefghijklmnopqrstuvwxyz'"]
_IDS = {"pad_token_id": 0, "bos_token_id": 1, "decoder_start_token_id": 1, "eos_token_id": 2}
_MOST_TOKENS = 8


def _clips(rate: int) -> list[Any]:
    """Tones of different lengths, in a little noise."""
    random, lines = np.random.default_rng(0), ["file_name,text"]
    for number, seconds in enumerate((1.2, 0.5, 0.8)):
        times = np.arange(int(seconds * rate)) / rate
        tone = np.sin(times**2 * 2000 * 4**number) / 2 + random.normal(
            0, 0.03**number / 9, len(times)
        )
        soundfile.write(f"{number}.wav", tone, rate)
        lines.append(f"{number}.wav,a")
    Path("val.csv").write_text("\n".join(lines))
    return [soundfile.read(f"{number}.wav", dtype="float32")[0] for number in range(3)]


def _tokenizer(is_ctc: bool) -> Any:
    vocabulary = {token: number for number, token in enumerate(_TOKENS)}
    if is_ctc:
        Path("vocab.json").write_text(json.dumps(vocabulary))
        return transformers.Wav2Vec2CTCTokenizer("vocab.json")
    names = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), _TOKENS, strict=False))
    inner = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **names)


def recognizer(family: str) -> Iterator[Check]:
    is_ctc = family in families_of("CTC")
    kind = transformers.FEATURE_EXTRACTOR_MAPPING.get(transformers.CONFIG_MAPPING[family], None)
    if family == "wav2vec2-bert":  # Its processor names another than the auto class does.
        kind = transformers.SeamlessM4TFeatureExtractor
    extractor = (kind or transformers.Wav2Vec2FeatureExtractor)()
    clips = _clips(rate := extractor.sampling_rate)

    def tokens(model: Any) -> list[Any]:
        found = []
        for clip in clips:
            inputs = extractor(clip, sampling_rate=rate, return_tensors="pt")
            if is_ctc:
                found.append(model(**inputs).logits[0].argmax(1))
            else:
                found.append(model.generate(**inputs, max_new_tokens=_MOST_TOKENS)[0])
        return found

    head = "AutoModelForCTC" if is_ctc else "AutoModelForSpeechSeq2Seq"
    joined = {"add_cross_attention": True, "is_decoder": True} if "decoder" in family else {}
    model = build(head, family, tokens, vocab_size=len(_TOKENS), **_IDS, **joined)
    if not is_ctc:
        model.generation_config.suppress_tokens = list(range(4))
    for name, weight in model.requires_grad_(False).named_parameters():
        if re.search("encoder_attn|cross_?attention", name) and weight.ndim > 1:
            weight *= 5  # Or the text would hardly depend on the sound.
    model.save_pretrained("model")
    extractor.save_pretrained("model")
    _tokenizer(is_ctc).save_pretrained("model")
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    with torch.no_grad():
        texts = [tokenizer.decode(x, skip_special_tokens=not is_ctc).strip() for x in tokens(model)]
    if len(set(texts)) < 2:
        raise ValueError(f"the tiny model says the same of every clip: {texts}")

    def check() -> None:
        limit = [] if is_ctc else [f"evaluate.generate.max_new_tokens={_MOST_TOKENS}"]
        records = score("speech-recognition", "val.csv", *limit).records().sort_by("id")
        if (found := records["prediction"].to_pylist()) != texts:
            raise DiffersError(f"{found}, not {texts}")

    yield "default", check
