"""Unwrapping a user's model, and restoring its state after use."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.utils import checkpoint

from carscope.errors import InputError
from carscope.pytorch.devices import exact_arithmetic

PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)
# True in the passes that only carry on from the first, whose layers are not read.
CONTINUING = ContextVar("continuing", default=False)


def unwrapped(model: Any) -> nn.Module:
    """The model inside any DataParallel and torch.compile wrappers."""
    if not isinstance(model, nn.Module):
        raise InputError(
            f"This needs the layers of a torch.nn.Module, and a {type(model).__name__} has none. "
            "carscope.audit takes any model."
        )
    while isinstance(model, PARALLEL) or "_orig_mod" in model._modules:
        model = model.module if isinstance(model, PARALLEL) else model._orig_mod
    return model


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Submodules under the names that they had before the model was wrapped."""
    modules = unwrapped(model).named_modules(remove_duplicate=False)
    return {name.replace("._orig_mod", ""): module for name, module in modules}


def all_names(model: nn.Module) -> dict[str, nn.Module]:
    """Those names, and the ones that ``model.named_modules()`` shows."""
    return dict(model.named_modules(remove_duplicate=False)) | named_layers(model)


def is_causal(model: nn.Module) -> bool:
    """Whether each token sees only those before it, so that only the last has seen them all."""
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        return False
    return any(
        getattr(m, "is_causal", None) is True or "causal" in type(m).__name__.lower()
        for m in model.modules()
    )


@contextmanager
def borrowed(model: nn.Module) -> Iterator[nn.Module]:
    """The unwrapped model in evaluation mode, running eagerly, for the length of the block."""
    inner = unwrapped(model)
    if isinstance(inner, torch.jit.ScriptModule) or hasattr(inner, "graph_signature"):
        raise InputError(
            "A TorchScript or exported model hides its layers. Build the original nn.Module, and "
            "load this one's state_dict into it. For verdicts alone, pass lambda x: model(x)."
        )
    if any(nn.parameter.is_lazy(weights) for weights in inner.parameters()):
        raise InputError("The model has lazy layers with no weights yet. Load its weights first.")
    with ExitStack() as restore:
        restore.enter_context(torch.inference_mode(False))
        for module in inner.modules():
            restore.callback(setattr, module, "training", module.training)
            for name, buffer in module.named_buffers(recurse=False):
                restore.callback(_restore_buffer, module, name, buffer, buffer.clone())
            held: Any
            for held in (module._parameters, module._buffers):
                # Tensors made under inference_mode can take no part in a gradient.
                for name, tensor in held.items():
                    if tensor is not None and tensor.is_inference():
                        restore.callback(held.__setitem__, name, tensor)
                        held[name] = tensor.clone()
            if isinstance(module, nn.DataParallel):  # its replicas would each fire the hooks
                restore.callback(setattr, module, "device_ids", module.device_ids)
                module.device_ids = []
        if inner.training:
            restore.callback(inner.train)  # some modules do more here than set the flag
        inner.eval()
        # The fast path skips submodules' hooks, and passes nested tensors between layers.
        fast = torch.backends.mha
        restore.callback(fast.set_fastpath_enabled, fast.get_fastpath_enabled())
        fast.set_fastpath_enabled(False)
        if any(isinstance(module, nn.RNNBase) for module in inner.modules()):
            # cuDNN differentiates a recurrent layer only in training mode.
            restore.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        restore.enter_context(_without_checkpoints())
        restore.enter_context(exact_arithmetic())
        if "torch._dynamo" in sys.modules:  # otherwise, nothing has been compiled
            restore.enter_context(torch.compiler.set_stance("force_eager"))
        yield inner


@contextmanager
def _without_checkpoints() -> Iterator[None]:
    """A checkpointed block would run again in the backward pass, where our hooks are not ready."""

    def directly(function: Any, _keep_random_state: bool, *arguments: Any) -> Any:
        return function(*arguments)

    with (
        patch.object(checkpoint.CheckpointFunction, "apply", directly),
        # PyTorch has no public switch for this. tests/pytorch/test_precision.py fails if it moves.
        patch.object(
            checkpoint, "_checkpoint_without_reentrant_generator", lambda *_, **__: iter([None])
        ),
    ):
        yield


def _restore_buffer(module: nn.Module, name: str, buffer: torch.Tensor, was: torch.Tensor) -> None:
    module._buffers[name] = buffer
    if not (buffer.is_sparse or buffer.is_meta) and not torch.equal(buffer, was):
        buffer.data = was
