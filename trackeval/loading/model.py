"""A local checkpoint in, a model in eval mode out."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType

import torch
from torch import nn

from trackeval.config.pipeline import NO_CHECKPOINT, Endpoint, Load
from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint, LoadedModel
from trackeval.loading.draft import architecture_doubts, draft_recipe, is_users_code
from trackeval.loading.formats.detect import as_evaluated, read_checkpoint
from trackeval.loading.formats.registered import apply_recipe
from trackeval.loading.formats.trainers import class_names
from trackeval.loading.placement import fitting_on
from trackeval.loading.user_predictor import load_with_function
from trackeval.predict.building import architectures
from trackeval.predict.building.half import stored_precision
from trackeval.predict.building.model import MismatchError, SavedModel, build_model
from trackeval.predict.card import ModelCard, UserCode, VersionCard
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on
from trackeval.predict.identity import is_documentation
from trackeval.predict.recipe import ENDPOINT, Recipe
from trackeval.predict.runtime import CPU
from trackeval.predict.snapshot import Snapshot, named_in
from trackeval.predict.weights.exported import Exported
from trackeval.predict.weights.lazy_tensor import read_all
from trackeval.predict.weights.onnx import OnnxModel
from trackeval.predict.weights.single_file import Reading
from trackeval.predict.weights.spans import changed_meanwhile
from trackeval.predict.weights.state_dicts import (
    Weights,
    choose_weights,
    tensors_of,
    weight_sets,
    weights_digest,
)
from trackeval.usercode.collect import collect
from trackeval.usercode.importing import importing, load_module
from trackeval.usercode.references import search_also

_HASHED_AT_ONCE = 4  # Files, beside the weights' own digest. A core hashes about 2 GB a second.


def load_model(
    path: Path,
    settings: Load,
    head: str | None,
    card: ModelCard | None = None,
    *,
    lazy: bool = False,
    digest: bool = True,
    precision: Callable[[Weights], str] = lambda _: "fp32",
    device: torch.device = CPU,
) -> LoadedModel:
    """Read a checkpoint and build its model.

    `head` names the task's `AutoModel…` class, and `card` is an earlier run's recipe to follow.
    `precision` chooses what the weights are run in, once their type and size are known. For a
    `device` other than the CPU they are left on disk, and then sent there one at a time.

    A `lazy` model's parameters are on the meta device, for `distributed.parallel` to fill. Without
    `digest`, nothing is hashed or checked against a checksum, and the model's digest is empty.
    """
    stored, recorded = _allowed_code(path, settings), card or VersionCard.find(path)
    was_users = recorded and recorded.recipe.is_users and not settings.architecture
    if settings.predictor or was_users:
        return load_with_function(path, settings, card, stored if was_users else None)
    load = partial(_load, path, head, card, lazy, digest, precision, device)
    if stored:
        code, snapshot = stored
        settings = settings.model_copy(update={"architecture": code.architecture})
        with snapshot.building():
            source = (code.architecture or "").rpartition(":")[0]
            module = partial(snapshot.module, source) if source else None
            loaded = load(settings, module)
        loaded.user_code, loaded.code_files = code, snapshot.files
        return loaded
    named = settings.architecture
    reference = named if named and is_users_code(named) else None
    with importing(reference):
        if settings.allow_pickle:
            search_also(Path.cwd())  # For the modules that a pickle names.
        module = partial(load_module, reference) if reference else None
        loaded = load(settings, module)
    pickled = loaded.module.modules() if loaded.architecture.startswith("saved:") else ()
    loaded.user_code, loaded.code_files = collect(
        reference,
        {type(each).__module__ for each in pickled},
        settings.extra_files,
        settings.upload_code,
    )
    return loaded


def _allowed_code(path: Path, settings: Load) -> tuple[UserCode, Snapshot] | None:
    card = VersionCard.find(path) if settings.allow_code else None
    if card and card.user_code and card.user_code.uploaded:
        return card.user_code, Snapshot(card.code_folder, card.user_code.files)
    return None


def _load(
    path: Path,
    head: str | None,
    card: ModelCard | None,
    lazy: bool,
    digest: bool,
    precision: Callable[[Weights], str],
    device: torch.device,
    settings: Load,
    code: Callable[[], ModuleType] | None,
) -> LoadedModel:
    before = _stamps(path.rglob("*") if path.is_dir() else [path])
    named = settings.architecture
    reading = Reading(
        settings.allow_pickle,
        code() if code and settings.allow_pickle else None,
        lazy or device != CPU,
        verify=digest,
        device=device,
    )
    checkpoint = read_checkpoint(as_evaluated(path, card), reading)
    checkpoint = apply_recipe(checkpoint, card) if card else checkpoint
    checkpoint.outputs = settings.outputs or checkpoint.outputs
    wanted = checkpoint.weights if settings.weights == "auto" else settings.weights
    key, weights, setting = choose_weights(checkpoint.tree, wanted, checkpoint.path)
    checkpoint.tree = None  # Frees the optimizer's state.
    weights = weights if reading.lazy or isinstance(weights, nn.Module) else read_all(weights)
    resolved = [
        ResolvedSetting("format", checkpoint.format, "its content"),
        *checkpoint.settings,
        setting,
    ]
    size = sum(tensor.nbytes for tensor in tensors_of(weights).values())
    loaded = LoadedModel(nn.Module(), checkpoint, "", {}, key, "", size, resolved)
    loaded.precision = precision(weights)
    with ThreadPoolExecutor(1) as pool:  # Hashing overlaps the import of the model's library.
        hashing = pool.submit(_hash, loaded, weights, settings) if digest else None
        if hashing and (code or checkpoint.digest or isinstance(weights, nn.Module)):
            hashing.result()  # It may refuse the weights, or what follows may change them.
        saved = SavedModel(checkpoint.path, weights, checkpoint.trainer_state)
        if isinstance(weights, nn.Module):
            recipe = Recipe(architecture=f"saved:{type(weights).__name__}")
        else:
            saved.own_architecture = named_in(code(), named) if code and named else None
            recipe, shown = draft_recipe(checkpoint, saved, settings)
            loaded.settings += shown
            loaded.doubts = architecture_doubts(checkpoint, settings)
        with fitting_on(device):
            _build(loaded, saved, recipe, head, lazy, device)
        if hashing:
            hashing.result()
    _describe_built(loaded, weights, settings)
    now = _stamps(checkpoint.files)
    for file in checkpoint.files:
        if file not in now or before.get(file, now[file]) != now[file]:
            raise changed_meanwhile(file)
    return loaded


def _describe_built(loaded: LoadedModel, weights: Weights, settings: Load) -> None:
    """Record the model's size, and what is particular to one that was saved whole."""
    if isinstance(weights, torch.jit.ScriptModule | Exported):
        loaded.program = json_digest(sorted(loaded.hashes.values()))
    elif isinstance(weights, nn.Module) and not isinstance(weights, OnnxModel):
        loaded.needs_its_files = True
    loaded.parameters = sum(parameter.numel() for parameter in loaded.module.parameters())
    if isinstance(weights, OnnxModel):
        loaded.parameters = weights.weights
        loaded.stored_bytes = sum(file.stat().st_size for file in weights.files)
        named = settings.architecture
        if named and architectures.is_library(named):  # That of the model it was exported from.
            loaded.preprocess = architectures.build(named, settings.args)[1]


def describe_live(module: nn.Module, step: int | None, precision: str = "auto") -> LoadedModel:
    """Describe a model in memory. If FSDP shards it, every process must call this."""
    config = getattr(module, "config", None)
    classes = class_names({"id2label": getattr(config, "id2label", None)})
    checkpoint = Checkpoint("live", Path("the live model"), [], None, classes=classes, step=step)
    checkpoint.problem_type = getattr(config, "problem_type", None)
    with blamed_on("Reading the model's weights"):
        digest = weights_digest(module)
    size = sum(tensor.nbytes for tensor in tensors_of(module).values())
    model = LoadedModel(
        module, checkpoint, f"live:{type(module).__name__}", {}, "", digest, size, []
    )
    model.parameters = sum(parameter.numel() for parameter in module.parameters())
    own = stored_precision(module)
    model.precision = own if precision == "auto" else precision
    model.is_narrow = model.precision == own != "fp32"
    return model


def describe_endpoint(endpoint: Endpoint) -> LoadedModel:
    """Stand in for a model of which only a server's address is known. It has no digest."""
    checkpoint = Checkpoint("endpoint", Path(endpoint.model), [], None)
    model = LoadedModel(nn.Module(), checkpoint, ENDPOINT + endpoint.model, {}, "", "", 0, [])
    model.source, model.parameters = NO_CHECKPOINT, None
    return model


def find_weights(path: Path, digest: str | None) -> tuple[Checkpoint, str] | None:
    """Look for weights with this digest in a checkpoint, and return it with their key."""
    checkpoint = read_checkpoint(path, Reading())
    keys = (k for k, each in weight_sets(checkpoint.tree).items() if weights_digest(each) == digest)
    return next(((checkpoint, key) for key in keys), None)


def _hash(loaded: LoadedModel, weights: Weights, settings: Load) -> None:
    checkpoint = loaded.checkpoint
    files = checkpoint.named_files()
    with ThreadPoolExecutor(_HASHED_AT_ONCE) as pool:
        hashes = pool.map(file_sha256, files.values())
        loaded.digest = weights_digest(weights)
    if (
        settings.weights == "auto"
        and checkpoint.digest not in (None, loaded.digest)
        and checkpoint.digest != weights_digest(weights, packed=False)
    ):
        raise TrackevalError(
            f"{checkpoint.path}: the weights are not the ones on record. Restore the file."
        )
    loaded.hashes = dict(zip(files, hashes, strict=True))
    others = checkpoint.other_files.items()
    loaded.other_hashes = {n: file_sha256(path) for n, path in others if not is_documentation(n)}


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int, int]]:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            stamps[path] = (found.st_ino, found.st_size, found.st_mtime_ns)
    return stamps


def _build(
    loaded: LoadedModel,
    saved: SavedModel,
    recipe: Recipe,
    head: str | None,
    lazy: bool,
    device: torch.device,
) -> None:
    """Build the model. If a library's usual number of classes does not fit, use the weights'."""
    loaded.architecture, loaded.args = str(recipe.architecture), dict(recipe.args)
    build = partial(
        build_model, saved, auto_class=head, lazy=lazy, precision=loaded.precision, device=device
    )
    try:
        built = build(recipe)
    except MismatchError as error:
        is_open = architectures.is_library(loaded.architecture) and "num_classes" not in loaded.args
        if not (is_open and error.outputs):
            raise
        loaded.args["num_classes"] = error.outputs
        count = ResolvedSetting("num_classes", str(error.outputs), "the shape of the weights")
        loaded.settings.append(count)
        built = build(recipe.model_copy(update={"args": loaded.args}))
    loaded.module, loaded.preprocess = built.module, built.preprocess
    loaded.settings += built.settings
    loaded.is_narrow, loaded.autocasts = built.is_narrow, built.autocasts
    loaded.needs_its_files = built.used_trainer_state
