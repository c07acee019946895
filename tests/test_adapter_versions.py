"""The version of a generator's adapter names its base, and still loads in every way."""

import json
import shutil
from pathlib import Path

import mlflow
import peft
import pytest
import torch
import transformers

import trackeval
from tests.kit.backends import only
from tests.kit.generation import column, evaluate, own_answer, prompts, save
from tests.kit.project import cli, write_policy

pytestmark = pytest.mark.slow
TEXT = prompts()[0]


def adapt(base, folder, seed):
    """Its own file names a base that is no longer there."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    model.peft_config["default"].base_model_name_or_path = "/gone"
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.eval()


def served(reference, request):
    return mlflow.pyfunc.load_model(str(reference)).predict(request)["text"][0].strip()


@only("mlflow-sqlite")
def test_a_local_base_is_stored_once_for_all_its_adapters(backend, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", backend.uri)
    plain, name = own_answer(save("base"), TEXT), backend.model
    for seed in range(2):
        expected = own_answer(adapt("base", f"adapter{seed}", seed), TEXT)
        run = evaluate(prompts(), "load.base=base", checkpoint=f"adapter{seed}")
        cli("register", run.path, "--model", name)
    policy = write_policy({"metric": "exact_match", "min": 0})
    cli("promote", run.path, "--to", f"{name}@champion", "--policy", policy)
    folder = Path(backend.download(1))

    assert expected != plain
    assert [each.name for each in folder.rglob("*.safetensors")] == ["adapter_model.safetensors"]
    assert len(backend.client.search_model_versions(f"name = '{backend.name}-base'")) == 1
    assert own_answer(transformers.AutoModelForCausalLM.from_pretrained(folder), TEXT) == expected
    shutil.move("base", "moved")
    request = {"prompt": TEXT}
    assert served(f"{name}@champion", request) == expected
    assert trackeval.load(f"{name}@champion").predict([request])[0]["text"].strip() == expected
    assert column(evaluate(prompts(), checkpoint=folder)) == column(run)

    backend.client.delete_registered_model(f"{backend.name}-base")
    with pytest.raises(Exception, match=r"-base/1.*TRACKEVAL_BASE"):
        served(folder, request)
    monkeypatch.setenv("TRACKEVAL_BASE", "moved")
    assert served(folder, request) == expected
    save("moved", seed=1)
    with pytest.raises(Exception, match=r"model\.safetensors changed"):
        served(folder, request)


@only("wandb")
def test_wandb_is_sent_a_base_once_and_each_version_is_whole(backend):
    save("base")
    for seed in range(2):
        expected = own_answer(adapt("base", f"adapter{seed}", seed), TEXT)
        run = evaluate(prompts(), "load.base=base", checkpoint=f"adapter{seed}")
        cli("register", run.path, "--model", backend.model)

    sent = ("base/model", "adapter0/adapter_model", "adapter1/adapter_model")
    contents = [Path(f"{name}.safetensors").read_bytes() for name in sent]
    assert list(map(backend.server.received.count, contents)) == [1, 1, 1]
    shutil.rmtree("base")
    (answer,) = trackeval.load(backend.version(1)).predict([{"prompt": TEXT}])
    assert answer["text"].strip() == expected


def test_a_bases_weights_are_linked_and_its_files_stay_as_they_are():
    save("base")
    adapt("base", "adapter", 0)
    for folder in ("base", "adapter"):
        Path(folder, "training_args.bin").write_text(folder)
    run = evaluate(prompts(2), "load.base=base", checkpoint="adapter")

    joined = Path(json.loads((run.path / "run.json").read_text())["model"]["path"])
    assert (joined / "model.safetensors").samefile("base/model.safetensors")
    assert Path("base/training_args.bin").read_text() == "base"


@only("mlflow-sqlite")
def test_a_version_holds_its_base_if_the_pipeline_says_so(backend):
    save("base")
    expected = own_answer(adapt("base", "adapter", 0), TEXT)
    run = evaluate(prompts(), "load.base=base", "load.upload_base=true", checkpoint="adapter")
    cli("register", run.path, "--model", backend.model)
    shutil.rmtree("base")

    loaded = transformers.AutoModelForCausalLM.from_pretrained(backend.download(0))
    assert own_answer(loaded, TEXT) == expected


@only("mlflow-sqlite")
def test_a_base_on_the_hub_is_named_by_its_commit_and_never_uploaded(backend):
    name = "distilbert/distilgpt2"
    adapt(name, "adapter", 0)
    keys = (f"load.base=hf://{name}", "data.max_new_tokens=3")
    run = evaluate(["The sky is"], *keys, checkpoint="adapter")
    cli("register", run.path, "--model", backend.model)
    folder = Path(backend.download(0))

    settings = json.loads((folder / "adapter_config.json").read_text())
    assert (settings["base_model_name_or_path"], len(settings["revision"])) == (name, 40)
    assert sum(each.stat().st_size for each in folder.rglob("*")) < 5e6
    assert not backend.client.search_model_versions(f"name = '{backend.name}-base'")
    assert served(folder, {"prompt": "The sky is"}) == column(run)[0].strip()
