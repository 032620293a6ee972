"""Private functions of other libraries that carscope uses. An upgrade may change them."""

import inspect

import torch
from prefect.workers.base import BaseWorker


def test_prefect_still_submits_runs_through_the_method_that_the_worker_overrides():
    submit = BaseWorker._submit_scheduled_flow_runs
    assert inspect.iscoroutinefunction(submit)
    assert list(inspect.signature(submit).parameters) == ["self", "flow_run_response"]
    assert submit.__name__ in BaseWorker.get_and_submit_flow_runs.__code__.co_names


def test_pytorch_still_decodes_the_dtypes_of_a_pt2_file():
    from torch._export.serde.serialize import deserialize_scalar_type

    decoded = [deserialize_scalar_type(code) for code in (5, 6, 7, 8, 13)]
    assert decoded == [torch.int64, torch.float16, torch.float32, torch.float64, torch.bfloat16]
