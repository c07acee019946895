"""llama.cpp's real server on loopback, with a transformers Llama converted for it."""

import contextlib
import json
from pathlib import Path

import gguf
from safetensors.torch import load_file

from tests.kit import servers


def convert(folder, path, kind="F16"):
    """Write a Llama with SmolLM's tokenizer as GGUF, its matrices in the given type."""
    config, tokenizer, settings = (
        json.loads(Path(folder, f"{name}.json").read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {each["id"] for each in tokenizer["added_tokens"]}
    types = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [types.CONTROL if n in special else types.NORMAL for n in range(len(vocabulary))]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(Path(folder, "model.safetensors")).items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring pairs.
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        stored = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 else "F32"]
        values = gguf.quants.quantize(tensor.float().numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def server(program, model, key):
    """Yield its address, as `load.endpoint.url` takes it."""
    port = servers.free_port()
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["--threads", "1", "--parallel", "4", "--ctx-size", "1024", "--api-key", key]
    with servers.serving(command, Path(model).parent, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"
