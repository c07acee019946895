"""A sample of `benchmarks/conformance.py`: one family for each way of running a model."""

import pytest

from benchmarks.conformance import conform

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("task", "family", "settings"),
    [
        ("object-detection", "yolos", "default, padded"),
        ("segmentation", "mobilevit", "default, reduced labels, cropped, padded"),
        ("segmentation", "mask2former", "default, reduced labels, cropped, padded, padded evenly"),
        ("instance-segmentation", "mask2former", "default, padded"),
        ("instance-segmentation", "eomt", "default"),
        ("instance-segmentation", "detr", "default, padded"),
        ("keypoints", "vitpose", "batches of 1, batches of 2"),
        ("image-classification", "vit", "default"),
        ("text-classification", "llama", "default"),
        ("text-classification", "xlnet", "default"),
        ("token-classification", "bert", "default"),
        ("language-modeling", "mamba2", "default"),
        ("reranking", "xlm-roberta", "default"),
        ("speech-recognition", "moonshine", "default"),
        ("speech-recognition", "wav2vec2-bert", "default"),
        ("timm", "test_resnet", "default"),
        ("torchvision", "mnasnet0_5", "default"),
    ],
)
def test_a_family_is_run_as_its_own_library_runs_it(task, family, settings):
    assert conform(task, family) == ("agrees", settings)
