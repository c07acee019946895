"""What a model's folder holds that neither its library nor trackeval follows.

A key counts as followed if the library's code for that model, processor or tokenizer has its name.
The lists here are of what may be ignored, so whatever is new comes to the user's notice.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from trackeval.errors import listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Doubt
from trackeval.predict.identity import is_documentation
from trackeval.predict.model import FORMER_PROCESSOR_KEYS
from trackeval.predict.quiet import quiet_transformers
from trackeval.predict.recipe import Recipe
from trackeval.predict.text_files import read_json
from trackeval.predict.towers import DualEncoder
from trackeval.recipes.job_model import JobModel

_Finding = Doubt | str
"""A doubt, or the name of a key that is not read and cannot have mattered."""

_READ_BY_LIBRARIES = (
    *("config.json", "generation_config.json", "*.index.json", "adapter_config.json"),
    *("*processor_config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json"),
    *("*vocab*", "tekken.json", "*.model", "*.model.v*", "*.tiktoken", "*.spm", "bpe.codes"),
    *("chat_template.*", "*.jinja", "modules.json", "*sentence_*.json", "configuration.json"),
    "normalizer.json",
)
_NO_SETTINGS = (
    *("*.txt", "*.csv", "*.tsv", "*.jsonl", "*.parquet", "*.arrow", "*.out", "*.err", "*.html"),
    *("*.jpeg", "*.gif", "*.svg", "*.webp", "*.mp4", "*.wav", "*.py", "*.ipynb", "*.sh", "*.toml"),
    *("*.yaml", "*.yml", "*.lock", "*.sig", "*.msgpack", "*.h5", "*.ot", "dockerfile", "mlmodel"),
)
_RECORD_OF_TRAINING = re.compile(
    r"result|metric|score|eval|report|summary|history|log|state|train|args|param|run|data|split"
    r"|predict|meta|info|card|label|class(es|_names)|deepspeed|ds_config|emissions"
)
_HARMLESS_KEYS = re.compile(
    r"_.*|.*(dropout|_version|_prob|_file|_token|_token_id|_checkpointing|processor_type).*"
    r"|auto_map|feature_extractor_type|processor_class|num_labels|(id2label|label2id)"
    r"|sentence_transformers|sbert_ce_.*|transformers_weights|tokenizer_class|finetuning_task"
    r"|task_specific_params|output_past|use_cache|do_basic_tokenize"
)
_RETIRED = {
    "position_embedding_type": ("absolute", "sine"),
    "pruned_heads": (),
    "rope_scaling": (),
    "quantization": (),
    "compression_config": (),
}
"""Keys that change the answers in an earlier transformers or elsewhere, with harmless values."""
_OF_SENTENCE_TRANSFORMERS = re.compile(
    r"__version__|model_type|prompts|default_prompt_name|similarity_fn_name|truncate_dim"
    r"|activation_fn|keep_in_fp32_modules|requirements"
    r"|pooling_mode.*|(word_)?embedding_dimension|include_prompt"
)
_PROBE = "Hello, World! The model's 12345 answers were naïve."
_OWN_CODE = "If it changes the answers, run the model in a function of yours, as load.predictor."


def with_unread(recipe: Recipe, model: JobModel) -> Recipe:
    """Add a doubt for each part of the folder that may change the answers and is not followed."""
    checkpoint, architecture = model.checkpoint, model.loaded.architecture
    is_a_library = architecture.startswith(("transformers:", "timm:"))
    if not (is_a_library and checkpoint.path.is_dir()):  # The user's own code may read anything.
        return recipe
    found: list[_Finding] = [*_files(model), *_sentence_settings(checkpoint.files)]
    for folder, config in _configurations(model):
        found += _configuration(folder / "config.json", config)
    if "processor" in recipe.preprocess:
        found += _processor(checkpoint.path, model.image_processor())
    elsewhere = frozenset[str]()
    if recipe.takes == "audio":
        found += _feature_extractor(checkpoint.path, model.feature_extractor)
        elsewhere = _words_of(model.feature_extractor)  # Tokenizers once prepared the audio too.
    for tokenizer in model.tokenizers_read():
        found += _tokenizer(tokenizer, elsewhere)
    recipe = recipe.remarking(*(each for each in found if isinstance(each, Doubt)))
    if not (keys := sorted({each for each in found if isinstance(each, str)})):
        return recipe
    source = "the checkpoint; transformers has no use for them"
    return recipe.changed(ResolvedSetting("keys not read", listing(keys, 8), source))


def _files(model: JobModel) -> Iterator[Doubt]:
    checkpoint = model.checkpoint
    beside = (name for name in checkpoint.named_files() if name.endswith(".json"))
    if unread := sorted(filter(_may_matter, {*beside, *checkpoint.other_files})):
        yield Doubt(
            "unread",
            f"The model's folder has {listing(unread, 5)}, which its library does not read. If "
            f"that is no part of the model, move it out. {_OWN_CODE}",
        )


def _may_matter(path: str) -> bool:
    name = Path(path).name.lower()
    is_record = name.endswith(".json") and _RECORD_OF_TRAINING.search(path.lower())
    is_known = any(fnmatch(name, pattern) for pattern in (*_READ_BY_LIBRARIES, *_NO_SETTINGS))
    return "." in name and not (is_record or is_known or is_documentation(path))


def _sentence_settings(files: Iterable[Path]) -> Iterator[Doubt]:
    """Doubt sentence-transformers settings that neither we nor the model's builder follow."""
    for path in files:
        if path.match("config_sentence_transformers.json") or path.match("*_Pooling/config.json"):
            stored = read_json(path)
            known = _OF_SENTENCE_TRANSFORMERS.fullmatch
            if keys := [key for key in stored if stored[key] and not known(key)]:
                yield _doubt(path, keys, "trackeval does not follow")


def _configurations(model: JobModel) -> list[tuple[Path, Any]]:
    if not model.loaded.architecture.startswith("transformers:"):
        return []
    parts = {model.checkpoint.path: model.module}
    if isinstance(pair := model.module, DualEncoder):
        parts = {tower.folder: tower.transformer for tower in (pair.query, pair.passage)}
    return [(folder, part.config) for folder, part in parts.items() if hasattr(part, "config")]


def _configuration(path: Path, config: Any) -> Iterator[_Finding]:
    """Report the keys of config.json that are not read, and doubt those that may matter."""
    import transformers

    stored = read_json(path)
    unread = dict(_unread_keys(stored, config))
    retired = [key for key, value in unread.items() if _is_retired(key, value)]
    if retired:
        yield _doubt(path, retired, "the installed transformers does not follow")
    others = [key for key in unread if key.rpartition(".")[2] not in _RETIRED]
    written_by = str(stored.get("transformers_version"))
    if others and _release(written_by) > _release(transformers.__version__):
        yield Doubt(
            "unread",
            f"{path.name} has {listing(others, 5)}, which transformers {transformers.__version__} "
            f"does not read, and was written by the later {written_by:.20}. Install that.",
        )
    else:
        yield from others


def _unread_keys(stored: Mapping[str, Any], config: Any) -> Iterator[tuple[str, Any]]:
    """The keys of a configuration, and of those within it, that the family's code never names."""
    family = Path(inspect.getfile(type(config))).parent
    kinds = ("configuration", "modeling", "generation")
    known = _words(*(file for kind in kinds for file in family.glob(f"{kind}_*.py")))
    for key, value in stored.items():
        kept = vars(config).get(key)  # A key that is not kept has been turned into another.
        if isinstance(value, dict) and hasattr(kept, "model_type"):
            yield from ((f"{key}.{name}", each) for name, each in _unread_keys(value, kept))
        elif kept and not hasattr(type(config), key) and _is_unread(key, known):
            yield key, value


def _is_retired(key: str, value: Any) -> bool:
    return (name := key.rpartition(".")[2]) in _RETIRED and value not in _RETIRED[name]


def _processor(folder: Path, processor: Any) -> Iterator[Doubt]:
    stored, _ = processor.get_image_processor_dict(folder)
    path = folder / "preprocessor_config.json"
    known = {*_words_of(processor), *processor.valid_kwargs.__annotations__, *FORMER_PROCESSOR_KEYS}
    if keys := [key for key in stored if stored[key] and _is_unread(key, known)]:
        yield _doubt(path, keys, f"{type(processor).__name__} does not follow")
    yield from _own_class(path, stored, processor)


def _feature_extractor(folder: Path, extractor: Any) -> Iterator[Doubt]:
    stored, _ = extractor.get_feature_extractor_dict(folder)
    path = folder / "preprocessor_config.json"
    if keys := [key for key in stored if stored[key] and _is_unread(key, _words_of(extractor))]:
        yield _doubt(path, keys, f"{type(extractor).__name__} does not follow")
    yield from _own_class(path, stored, extractor)


def _tokenizer(tokenizer: Any, elsewhere: frozenset[str]) -> Iterator[_Finding]:
    folder = Path(tokenizer.name_or_path)
    path, whole = folder / "tokenizer_config.json", folder / "tokenizer.json"
    stored = read_json(path) if path.is_file() else {}
    yield from _own_class(path, stored, tokenizer)
    known = _words_of(tokenizer) | elsewhere
    keys = [key for key in stored if stored[key] and _is_unread(key, known)]
    if not whole.is_file():
        if keys:
            yield _doubt(path, keys, f"{type(tokenizer).__name__} does not follow")
        return
    yield from keys  # Whatever they did to the tokens is in tokenizer.json.
    if not _tokenizes_as(whole, tokenizer, stored):
        remedy = "set tokenizer_class to PreTrainedTokenizerFast in tokenizer_config.json"
        if stored.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend"):
            remedy = "run it in a function of yours, as load.predictor"  # The key was overruled.
        yield Doubt(
            "unread",
            f"transformers' {type(tokenizer).__name__} gives other tokens than tokenizer.json "
            f"describes. If the model was trained with that file, {remedy}.",
        )


def _tokenizes_as(file: Path, tokenizer: Any, stored: Mapping[str, Any]) -> bool:
    """Tell whether the tokenizer, whose class may rebuild it, agrees with tokenizer.json."""
    from tokenizers import Tokenizer

    if type(tokenizer).__name__ == "TokenizersBackend" or not tokenizer.is_fast:
        return True
    written = Tokenizer.from_file(str(file))
    written.no_padding()
    written.no_truncation()
    # These two keys have always been laid over the file.
    text = _PROBE.lower().replace("ï", "i") if stored.get("do_lower_case") else _PROBE
    texts = (text, f" {text}") if stored.get("add_prefix_space") else (text,)
    with quiet_transformers():
        ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    return any(ids == written.encode(each, add_special_tokens=False).ids for each in texts)


def _own_class(path: Path, stored: Mapping[str, Any], used: Any) -> Iterator[Doubt]:
    if stored.get("auto_map"):
        yield Doubt(
            "remote-code",
            f"The auto_map in {path.name} names code, which is never run, and transformers' "
            f"{type(used).__name__} took its place. If the two agree, remove that key.",
        )


def _doubt(path: Path, keys: list[str], why: str) -> Doubt:
    text = f"{path.name} has {listing(keys, 5)}, which {why}. If that does not matter, remove it."
    return Doubt("unread", f"{text} {_OWN_CODE}")


def _is_unread(key: str, known: Iterable[str]) -> bool:
    return key not in known and not _HARMLESS_KEYS.fullmatch(key)


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,6}", version)[:2]]


def _words_of(instance: Any) -> frozenset[str]:
    kinds = (kind for kind in type(instance).__mro__ if kind.__module__.startswith("transformers."))
    return _words(*(Path(inspect.getfile(kind)) for kind in kinds))


@cache
def _words(*files: Path) -> frozenset[str]:
    """The names in these source files, outside their comments and docstrings."""
    sources = (re.sub(r'(?s:""".*?""")|#.*', "", path.read_text("utf-8")) for path in files)
    return frozenset(word for source in sources for word in re.findall(r"\w+", source))
