"""Choosing a device, and putting a model on it."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn

from carscope.errors import InputError
from carscope.util.arrays import Array
from carscope.util.wording import counted


def choose_device(requested: str) -> str:
    """Resolve "auto" to CUDA, MPS or the CPU, and make CUDA's results repeatable."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if requested == "auto":
        requested = next((device for device, found in present.items() if found), "cpu")
    if not present.get(requested, True):
        raise InputError(
            f"device is {requested!r}, but PyTorch finds no such device. Use --set device=auto."
        )
    if requested == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False  # TF32 keeps only three digits
    return requested


def describe_hardware(device: str) -> str:
    names = []
    with suppress(OSError):
        names = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    name = names[0] if names else platform.processor() or platform.machine()
    processor = f"{name}, {counted(torch.get_num_threads(), 'thread')}"
    return f"{torch.cuda.get_device_name()}; {processor}" if device == "cuda" else processor


def place(model: nn.Module, device: str) -> nn.Module:
    # channels_last makes small convolutions about a third faster on the CPU.
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_weights(model: nn.Module, weights: dict[str, Array]) -> nn.Module:
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model
