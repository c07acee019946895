"""Turning questions and passages into tokens as Megatron's ORQA task does."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ...errors import TrackevalError
from ...quiet import quiet_transformers
from ...text_files import read_text
from ...tokenizers import Text, Tokenizer
from .models import MegatronBert

VOCABULARY = "vocab.txt"


def read_vocabulary(path: Path) -> dict[str, int]:
    lines = io.StringIO(read_text(path).rstrip(), newline=None)
    vocabulary = {line.strip(): number for number, line in enumerate(lines)}
    if vocabulary.get("[PAD]") != 0 or not {"[UNK]", "[CLS]", "[SEP]"} <= vocabulary.keys():
        raise TrackevalError(
            f"{path}: is not a BERT vocabulary, with a token on each line and [PAD] first. Use "
            "the file that the model was trained with."
        )
    return vocabulary


class WordPiece(Tokenizer):
    def __init__(
        self, folder: Path, model: MegatronBert, max_length: int | None, *, questions: bool
    ) -> None:
        self._drops_mark = questions and model.config.drop_question_mark
        with quiet_transformers() as transformers:
            tokenizer = transformers.BertTokenizer(
                vocab=read_vocabulary(folder / VOCABULARY),
                do_lower_case=model.config.lower_case,
                split_special_tokens=True,  # To Megatron, "[SEP]" in a text is only text.
            )
        tokenizer.backend_tokenizer.model.max_input_chars_per_word = 200
        super().__init__(tokenizer, model, max_length)

    def __call__(self, texts: Sequence[Text], notes: Counter[str]) -> dict[str, Tensor]:
        """Tokenize a batch. A pair that is too long loses its end, as in Megatron."""
        rows, tokenizer = [], self.inner
        for text in texts:
            if isinstance(text, str):
                text = text.removesuffix("?") if self._drops_mark else text
            ids = [tokenizer.cls_token_id]
            for part in [text] if isinstance(text, str) else text:
                ids += [*tokenizer.encode(part, add_special_tokens=False), tokenizer.sep_token_id]
            if len(ids) > self.max_length:
                notes[self._truncated] += 1
            rows.append(torch.tensor([*ids[:-1][: self.max_length - 1], tokenizer.sep_token_id]))
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        batch = {"input_ids": padded, "attention_mask": (padded != 0).long()}
        self._count_unknown(batch, notes)
        return batch

    def _check_vocabulary(self) -> None:
        """Do nothing: the checkpoint's reader has checked it, and knows how it was padded."""
