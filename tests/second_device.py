"""A stand-in for a GPU. Its tensors lie in main memory, but it refuses what a GPU would refuse."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("xpu:1")
Tensor = torch.Tensor
# These take an index, or a source, from the CPU.
MIXING = {
    Tensor.__getitem__,
    Tensor.__setitem__,
    Tensor.copy_,
    torch._has_compatible_shallow_copy_type,
}


def is_there(value):
    return (
        isinstance(value, Tensor)
        and not value.is_sparse
        and hasattr(value.untyped_storage(), "there")
    )


def put_there(value):
    if isinstance(value, Tensor):
        value.untyped_storage().there = True  # views share it
    return value


def names_it(value):
    return (isinstance(value, str) and value.startswith("xpu")) or (
        isinstance(value, torch.device) and value.type == "xpu"
    )


class SecondDevice(TorchFunctionMode):
    """With ``room``, it runs out of memory on a batch of more examples than that."""

    def __init__(self, room=None):
        super().__init__()
        self.room, self.calls = room, 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func == Tensor.device.__get__:
            return DEVICE if is_there(args[0]) else func(*args)
        if func == Tensor.grad.__get__ and is_there(args[0]):  # the backward pass is not seen here
            return put_there(func(*args))
        if name in (
            "__get__",
            "__set__",
            "_parse_to",
            "device",
            "untyped_storage",
            "__hash__",
            "backward",
        ):
            return func(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        tensors = [value for value in given if isinstance(value, Tensor)]
        there = any(map(is_there, tensors))
        if name in ("numpy", "__array__") and there:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy.")
        if func is Tensor.__deepcopy__:
            return put_there(func(*args)) if there else func(*args)
        if func in (Tensor.to, Tensor.cpu, Tensor.type_as) or kwargs.get("device") is not None:
            return self._moved(func, args, kwargs, given)
        if not there:
            return func(*args, **kwargs)
        self.calls += 1
        self._check(func, name, args, tensors)
        result = func(*args, **kwargs)
        if name in ("_pack_padded_sequence", "_pad_packed_sequence"):
            return put_there(result[0]), result[1]  # the sizes stay on the CPU
        return result if func is Tensor.copy_ else tree_map(put_there, result)

    def _check(self, func, name, args, tensors):
        if name in ("linear", "conv2d") and self.room and len(args[0]) > self.room:
            raise torch.OutOfMemoryError("out of memory")
        if name in ("_pack_padded_sequence", "_pad_packed_sequence") or (
            name in ("gru", "lstm") and args[1].ndim == 1
        ):
            if is_there(args[1]):
                raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
            tensors = [tensor for tensor in tensors if tensor is not args[1]]
        if func is Tensor.__getitem__ and not is_there(args[0]):
            raise RuntimeError("indices should be either on cpu or on the same device")
        if func not in MIXING and any(t.ndim and t.numel() and not is_there(t) for t in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def _moved(self, func, args, kwargs, given):
        targets = [v for v in given[1:] if isinstance(v, Tensor | torch.device | str)]
        if func is Tensor.cpu:
            goes = False
        elif kwargs.get("device") is not None:
            goes = names_it(kwargs["device"])
        else:
            goes = names_it(targets[0]) or is_there(targets[0]) if targets else is_there(args[0])
        args, kwargs = tree_map(lambda v: "cpu" if names_it(v) else v, (args, kwargs))
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor):
            return result
        if is_there(result) != goes:
            result = result.clone()
        return put_there(result) if goes else result
