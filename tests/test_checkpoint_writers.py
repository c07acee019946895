"""Files written by the trainers' own code, evaluated with no settings, against that code."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import trackeval
from tests.kit.project import used, weights
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    paths = [tmp_path / "photos" / name / f"{n}.png" for name in "abc" for n in range(2)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (50, 70, 3), np.uint8)).save(path)
    torch.manual_seed(0)
    return [Image.open(path) for path in paths]


def evaluate(checkpoint, *overrides):
    return trackeval.run(None, ["track=none", *overrides], checkpoint=checkpoint, data="photos")


def assert_agrees(run, model, inputs, labels=(0, 0, 1, 1, 2, 2)):
    with torch.no_grad():
        output = model.eval()(torch.stack(list(inputs)))
    logits = getattr(output, "logits", output)
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="none")
    assert run.records()["loss"].to_pylist() == pytest.approx(losses.tolist(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_timm_training_checkpoint(photos, name):
    import timm
    from timm.utils import CheckpointSaver, ModelEmaV3

    extra = {"img_size": 48} if name == "test_vit" else {}
    model = timm.create_model(name, num_classes=3, **extra)
    ema = ModelEmaV3(timm.create_model(name, num_classes=3, **extra))
    args = argparse.Namespace(
        model=name,
        num_classes=3,
        img_size=48,
        crop_pct=0.8,
        mean=[0.4],
        std=None,
        model_kwargs=extra,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    CheckpointSaver(model, optimizer, args, ema, checkpoint_dir=".").save_checkpoint(4, metric=1.0)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(vars(args), model=model))

    assert_agrees(evaluate("model_best.pth.tar"), model, map(transform, photos))
    assert_agrees(evaluate("last.pth.tar", "load.weights=ema"), ema.module, map(transform, photos))


def test_timm_hub_folder_with_its_own_class_order(photos):
    import timm
    from timm.models._hub import save_for_hf

    model = timm.create_model("test_resnet", num_classes=3)
    save_for_hf(model, "hub", model_config={"label_names": ["c", "b", "a"]})
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    assert_agrees(evaluate("hub"), model, map(transform, photos), (2, 2, 1, 1, 0, 0))


@pytest.mark.parametrize(
    "change",
    [
        {"architecture": "hf-hub:someone/model"},
        {"model_args": {"checkpoint_path": "other"}},
        {"model_args": {"act_layer": "os.system"}},
    ],
)
def test_a_checkpoint_cannot_point_elsewhere(photos, change):
    Path("hub").mkdir()
    torch.save(weights(), "hub/pytorch_model.bin")
    config = {"architecture": "test_resnet", "pretrained_cfg": {}} | change
    Path("hub/config.json").write_text(json.dumps(config))
    with pytest.raises(TrackevalError, match=r"timm has no model|only plain sizes"):
        evaluate("hub")


@pytest.mark.slow
def test_torchvision_references_checkpoint(photos):
    from torchvision import models
    from torchvision.transforms._presets import ImageClassification

    model = models.shufflenet_v2_x0_5(num_classes=3)
    for module in model.modules():  # Fresh statistics would shrink every input to the same logits.
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model(torch.randn(8, 3, 56, 56))
    args = argparse.Namespace(
        model="shufflenet_v2_x0_5", val_crop_size=56, val_resize_size=58, interpolation="bilinear"
    )
    average = torch.optim.swa_utils.AveragedModel(model)
    torch.save(
        {"model": model.state_dict(), "model_ema": average.state_dict(), "args": args}, "c.pth"
    )

    inputs = list(map(ImageClassification(crop_size=56, resize_size=58), photos))
    assert_agrees(evaluate("c.pth"), model, inputs)
    assert_agrees(evaluate("c.pth", "load.weights=ema"), model, inputs)


def test_lightning_checkpoint_with_omegaconf(project):
    import lightning
    from omegaconf import OmegaConf

    class Lit(lightning.LightningModule):
        def __init__(self, config):
            super().__init__()
            self.save_hyperparameters(config)
            self.model = torch.nn.ModuleDict({"head": torch.nn.Linear(3, 3)})
            self.model.load_state_dict(weights())
            self.loss = torch.nn.CrossEntropyLoss(weight=torch.ones(3))

        def training_step(self, batch):
            return self.model["head"](batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0)

    trainer = lightning.Trainer(max_steps=2, logger=False, accelerator="cpu", default_root_dir=".")
    trainer.fit(
        Lit(OmegaConf.create({"classes": ["red", "green", "blue"]})),
        torch.utils.data.DataLoader(torch.ones(2, 3)),
    )

    run = project.run("data.classes=null", checkpoint="checkpoints/epoch=0-step=2.ckpt")
    assert run.metrics["accuracy"] == 0.9
    assert (used(run)["format"], used(run)["prefix removed"]) == ("Lightning", "model.")


def test_modelscope_forms(project):
    meta = {"CLASSES": np.array(["red", "green", "blue"]), "rng_state": np.random.get_state()}
    project.save({"state_dict": weights(), "meta": meta, "optimizer": {}})
    Path("output").mkdir()
    project.save(weights(), "output/pytorch_model.pt")
    labels = {"model": {"id2label": {"2": "blue", "0": "red", "1": "green"}}}
    Path("output/configuration.json").write_text(json.dumps(labels))

    for checkpoint in ("model.pt", "output"):
        assert project.run("data.classes=null", checkpoint=checkpoint).metrics["accuracy"] == 0.9


@pytest.fixture
def vit():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=32,
        num_hidden_layers=1,
        initializer_range=0.5,
        id2label=dict(enumerate("abc")),
        **sizes,
    )
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    return transformers.ViTForImageClassification(config), processor


@pytest.mark.slow
def test_trainer_checkpoint(photos, vit):
    from transformers import Trainer, TrainingArguments

    model, processor = vit
    inputs = processor(photos, return_tensors="pt")["pixel_values"]
    arguments = TrainingArguments("out", max_steps=1, save_steps=1, report_to=[], use_cpu=True)
    data = [{"pixel_values": pixels, "labels": 0} for pixels in inputs]
    Trainer(model, arguments, train_dataset=data, processing_class=processor).train()

    run = evaluate("out/checkpoint-1")
    assert_agrees(run, model, inputs)
    assert run.to_dict()["model"]["step"] == 1
    assert "optimizer.pt" not in run.to_dict()["model"]["files"]
    assert_agrees(evaluate("out/checkpoint-1/model.safetensors"), model, inputs)
    shutil.copytree("out/checkpoint-1", "out/checkpoint-2")
    with pytest.raises(TrackevalError, match="Name one of: checkpoint-1, checkpoint-2"):
        evaluate("out")


def test_sharded_folder_and_a_missing_shard(photos, vit):
    model, processor = vit
    model.save_pretrained("hf", max_shard_size="20KB")
    processor.save_pretrained("hf")
    assert_agrees(evaluate("hf"), model, processor(photos, return_tensors="pt")["pixel_values"])

    shard = sorted(Path("hf").glob("model-*.safetensors"))[1]
    shard.unlink()
    with pytest.raises(TrackevalError, match=shard.name):
        evaluate("hf")


def test_a_missing_head_is_not_filled_with_random_weights(photos, vit):
    model, processor = vit
    model.vit.save_pretrained("hf")
    processor.save_pretrained("hf")
    with pytest.raises(TrackevalError, match=r"missing: classifier\.bias"):
        evaluate("hf")


def test_remote_code_is_never_run(photos, vit):
    vit[0].save_pretrained("hf")
    Path("hf/custom.py").write_text("open('ran', 'w')")
    custom = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    Path("hf/config.json").write_text(json.dumps(custom))
    with pytest.raises(TrackevalError, match="never run"):
        evaluate("hf")
    assert not Path("ran").exists()


def test_a_model_that_was_saved_with_code_of_its_own_is_doubted(photos, vit):
    vit[0].config.auto_map = {"AutoModelForImageClassification": "custom.Net"}
    vit[0].save_pretrained("hf")
    vit[1].save_pretrained("hf")

    def doubts(*overrides):
        return [each["name"] for each in evaluate("hf", *overrides).to_dict()["doubts"]]

    assert "remote-code" in doubts()
    assert "remote-code" not in doubts("load.architecture=transformers:vit")


def test_a_bare_state_dict_with_a_named_timm_architecture(photos):
    import timm

    model = timm.create_model("test_resnet", num_classes=3)
    torch.save(model.state_dict(), "bare.pt")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    run = evaluate("bare.pt", "load.architecture=timm:test_resnet")
    assert_agrees(run, model, map(transform, photos))
    assert used(run)["num_classes"] == "3"
