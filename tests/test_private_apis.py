"""Other libraries are used as they are. Their few private parts that we need behave as expected."""

import ast
import io
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import trackeval
from tests.kit.predictors import torch_internals as internals

PACKAGE = Path(trackeval.__file__).parent
LIBRARIES = r"torch|Tensor|nn|distributed|transformers|timm|torchvision|mlflow|wandb|peft"
PRIVATE = re.compile(
    rf"\b({LIBRARIES})(\.\w+)*\._[a-zA-Z]|\bwandb\.sdk\b|\._(forward_|buffers|model_mapping|schema)"
)


def dotted_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{each.name}" for each in node.names)


def test_private_parts_are_used_only_where_a_test_watches_them():
    users = {
        path.name
        for path in PACKAGE.rglob("*.py")
        if any(map(PRIVATE.search, dotted_names(ast.parse(path.read_text()))))
    }
    assert users == {"torch_internals.py", "unpickle.py", "wandb_session.py"}


def test_nothing_is_assigned_to_another_librarys_module():
    assigned = [
        f"{path.name}: {ast.unparse(node)}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if re.match(rf"({LIBRARIES})\.(?!backends\.)", ast.unparse(node))  # Those are settings.
    ]
    assert assigned == []


def test_what_is_computed_from_a_marked_tensor_is_plain():
    marked = torch.ones(2).as_subclass(internals.MarkedTensor)
    assert (type(marked), type(marked + 1)) == (internals.MarkedTensor, torch.Tensor)


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_hooks_are_seen(register):
    layer = nn.Linear(1, 1)
    with getattr(layer, register)(lambda *_: None):
        assert internals.has_forward_hooks(layer)
    assert not internals.has_forward_hooks(layer)


def test_a_buffer_that_is_none_has_a_slot_that_can_be_filled():
    module = nn.Module()
    module.register_buffer("cache", None)
    assert internals.buffer_slots(module) == {"cache": None}
    internals.buffer_slots(module)["cache"] = torch.ones(1)
    assert [name for name, _ in module.named_buffers()] == ["cache"]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_onednn_computes_a_linear_layer_from_tensors_of_any_strides():
    rows, weight, bias = torch.randn(4, 9, 6)[:, 1:3], torch.randn(6, 5).t(), torch.randn(5)
    torch.testing.assert_close(internals.onednn_linear(rows, weight, bias), rows @ weight.T + bias)
    torch.testing.assert_close(internals.onednn_linear(rows, weight, None), rows @ weight.T)


def test_a_compiled_module_gives_up_its_original():
    layer = nn.Linear(1, 1)
    assert internals.before_compiling(torch.compile(layer, backend="eager")) is layer
    assert internals.before_compiling(layer) is None


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.tensor(3.0)  # Neither a parameter nor a buffer.

    def forward(self, x):
        return x * self.scale


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_modules_plain_attributes_are_listed():
    scripted = torch.jit.script(nn.Sequential(Scaled()))
    assert dict(internals.script_attributes(scripted))["0.scale"] == 3


def test_nested_outputs_are_taken_apart_and_put_together():
    leaves, structure = internals.pytree.tree_flatten({"a": (1, 2), "b": [3]})
    assert leaves == [1, 2, 3]
    assert internals.pytree.tree_unflatten([4, 5, 6], structure) == {"a": (4, 5), "b": [6]}


def test_a_dispatch_mode_sees_each_operator_by_name():
    seen, values = [], torch.ones(1)

    class Trace(internals.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.__name__)
            return op(*args, **kwargs or {})

    with Trace():
        values.sigmoid()
    assert seen == ["sigmoid.default"]


def test_saved_tensors_are_rebuilt_without_torchs_own_loader():
    from tests.kit.loading import load_inert

    saved = {"plain": torch.arange(4.0)[1:], "newer type": torch.ones(2, dtype=torch.uint16)}
    torch.save(saved, file := io.BytesIO())
    file.seek(0)
    torch.testing.assert_close(load_inert(file), saved)


def test_wandb_tells_whether_it_has_a_login_without_a_request(wandb_server, monkeypatch):
    from tests.kit.registries import require_login

    require_login()
    assert wandb_server.received == []

    import wandb

    wandb.teardown()
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(trackeval.TrackevalError, match="W&B has no login"):
        require_login()


@pytest.mark.parametrize("reference", ["hf://gpt2", "hf://spaces/org/name", "hf://a b/c"])
def test_what_is_no_model_on_the_hub_is_refused_before_any_request(reference, project):
    with pytest.raises(trackeval.TrackevalError, match=r"as hf://org/name\[@revision\]"):
        project.run(checkpoint=reference)
