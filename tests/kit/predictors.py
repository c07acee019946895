"""The private parts around a forward pass, to stand in for a GPU or to inject a fault."""

from trackeval.data import gpu_jpeg, pixels
from trackeval.data.cache import SampleCache
from trackeval.data.image_files import read_image
from trackeval.data.image_reader import ImageReader
from trackeval.data.pixels import PixelDecoder
from trackeval.engine.optimize import fast_path, linear_layers
from trackeval.engine.optimize.micro_batches import Lanes
from trackeval.loading.placement import choose_device, choose_precision
from trackeval.predict import encoder, torch_internals
from trackeval.predict.cuda import _exact_switches, exact_kernels
from trackeval.predict.encoder import Encoder
from trackeval.predict.model import Model
from trackeval.predict.recipe import Recipe
from trackeval.predict.runtime import Runtime, is_out_of_memory
from trackeval.predict.tokenizers import Tokenizer
from trackeval.predict.towers import DualEncoder
from trackeval.predict.transforms import Transform
from trackeval.recipes.job_model import JobRuntime
from trackeval.tasks import TASKS, all_tasks
from trackeval.tasks.retrieval import corpus_pass

__all__ = [
    "TASKS",
    "DualEncoder",
    "Encoder",
    "ImageReader",
    "JobRuntime",
    "Lanes",
    "Model",
    "PixelDecoder",
    "Recipe",
    "Runtime",
    "SampleCache",
    "Tokenizer",
    "Transform",
    "_exact_switches",
    "all_tasks",
    "choose_device",
    "choose_precision",
    "corpus_pass",
    "encoder",
    "exact_kernels",
    "fast_path",
    "gpu_jpeg",
    "is_out_of_memory",
    "linear_layers",
    "pixels",
    "read_image",
    "torch_internals",
]
