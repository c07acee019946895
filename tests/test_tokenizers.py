"""A tokenizer with a closed vocabulary, in each task that reads a causal language model."""

import json
from pathlib import Path

import pytest
import tokenizers
import transformers

import trackeval
from trackeval import TrackevalError

ROWS = {
    "language-modeling": {"text": "a b x"},
    "multiple-choice": {"question": "a b x", "choices": ["a", "b"], "answer": 0},
    "text-generation": {"prompt": "a b x", "reference": "a"},
}


@pytest.mark.parametrize("task", ROWS)
def test_a_text_that_no_token_stands_for_is_named(task):
    vocabulary = {word: number for number, word in enumerate(["<end>", *"abcdefghijklmno"])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.save_pretrained("model")
    sizes = {"vocab_size": len(vocabulary), "n_embd": 8, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained("model")
    Path("data.jsonl").write_text(json.dumps(ROWS[task]))

    with pytest.raises(TrackevalError, match=r"no token for a part of .*a b x.* an unk_token"):
        trackeval.run(None, [f"task={task}", "track=none"], checkpoint="model", data="data.jsonl")
