"""Word error rate with transformers and jiwer: python speech.py MODEL FOLDER"""

import csv
import sys

import jiwer
import soundfile
import torch
from transformers import AutoModelForCTC, AutoModelForSpeechSeq2Seq, AutoProcessor
from whisper_normalizer.english import EnglishTextNormalizer

name, folder = sys.argv[1:]
with open(f"{folder}/metadata.csv") as file:  # noqa: PTH123
    rows = list(csv.DictReader(file))
clips = [(soundfile.read(f"{folder}/{row['file_name']}")[0], row["text"]) for row in rows]
clips.sort(key=lambda clip: -len(clip[0]))
is_whisper, said = "whisper" in name, []
model = (AutoModelForSpeechSeq2Seq if is_whisper else AutoModelForCTC).from_pretrained(name)
processor, size = AutoProcessor.from_pretrained(name), 8 if is_whisper else 1  # No padding for CTC.
with torch.inference_mode():
    for start in range(0, len(clips), size):
        batch = [samples for samples, _ in clips[start : start + size]]
        inputs = processor(batch, sampling_rate=16_000, return_tensors="pt")
        if is_whisper:
            tokens = model.generate(**inputs, language="en")
        else:
            tokens = model(**inputs).logits.argmax(-1)
        said += processor.batch_decode(tokens, skip_special_tokens=is_whisper)
normalize = EnglishTextNormalizer()
print(jiwer.wer([normalize(text) for _, text in clips], list(map(normalize, said))))
