"""Private functions of other libraries that carscope uses. An upgrade may change them."""

import torch

from carscope.probes.fast.solvers import can_go_directly


def test_pytorch_still_decodes_the_dtypes_of_a_pt2_file():
    from torch._export.serde.serialize import deserialize_scalar_type

    decoded = [deserialize_scalar_type(code) for code in (5, 6, 7, 8, 13)]
    assert decoded == [torch.int64, torch.float16, torch.float32, torch.float64, torch.bfloat16]


def test_scikit_learns_private_solvers_still_give_what_its_estimators_do():
    assert can_go_directly()


def test_pytorch_still_lists_a_modules_pre_hooks():
    module = torch.nn.Linear(1, 1)
    assert not module._forward_pre_hooks
    module.register_forward_pre_hook(lambda *_: None)
    assert module._forward_pre_hooks
