"""Private functions of other libraries that carscope uses. An upgrade may change them."""

import torch


def test_pytorch_still_decodes_the_dtypes_of_a_pt2_file():
    from torch._export.serde.serialize import deserialize_scalar_type

    decoded = [deserialize_scalar_type(code) for code in (5, 6, 7, 8, 13)]
    assert decoded == [torch.int64, torch.float16, torch.float32, torch.float64, torch.bfloat16]
