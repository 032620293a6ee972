"""Choosing a device, and putting a model on it."""

import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from torch import nn

from carscope.errors import InputError, first_line
from carscope.util.arrays import Array
from carscope.util.wording import counted


def choose_device(requested: str) -> str:
    """Resolve "auto" to CUDA, MPS or the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if requested == "auto":
        requested = next((device for device, is_present in present.items() if is_present), "cpu")
    if not present.get(requested, True):
        raise InputError(
            f"device is {requested!r}, but PyTorch finds no such device. Use --set device=auto."
        )
    if requested == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    return requested


def device_fault(device: str) -> str:
    """Why a small computation fails there, and the remedy. It is empty if all is well."""
    try:
        ones = torch.ones(1, 1, 4, 4, device=device)
        if (total := torch.conv2d(ones @ ones, ones).item()) != 64:
            raise RuntimeError(f"a sum of 64 came out as {total}")
    except (RuntimeError, AssertionError) as error:
        return (
            f"PyTorch {torch.__version__} cannot compute on {device}: {first_line(error)}. Update "
            "the driver, or install a build of PyTorch for this card. Those for CUDA 13 need "
            "driver 580 and compute capability 7.5, and older cards need one for CUDA 12.6."
        )
    return ""


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Repeatable convolutions, and no TF32, which keeps only three digits. Restored afterwards."""
    cudnn = torch.backends.cudnn
    with ExitStack() as restore:
        # PyTorch has two sets of switches, and refuses to read the older once they disagree.
        for owner in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):  # type: ignore[attr-defined]
            restore.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):  # 2.9 warns, once
            restore.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
        for name, value in {"allow_tf32": False, "deterministic": True, "benchmark": False}.items():
            with suppress(RuntimeError):
                restore.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        torch.set_float32_matmul_precision("highest")
        yield


def moved_to(model: nn.Module, device: str) -> nn.Module:
    """A model that was spread over devices, as by a device_map, stays where it was put."""
    spread = len({weights.device for weights in model.parameters()}) > 1
    mapped = any(getattr(module, "hf_device_map", None) for module in model.modules())
    return model if spread or mapped else model.to(device)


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
