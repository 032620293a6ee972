import pytest
import torch
from runs import run_here

from carscope.errors import InputError
from carscope.paper.cases.digits.network import digits
from carscope.pytorch.devices import load_weights
from support import SMALL_SETTINGS


def test_a_cases_probes_apply_only_to_its_own_weights(tmp_path):
    result = run_here(
        tmp_path, "digits", ["accuracy"], settings=SMALL_SETTINGS | {"train.epochs": 1}
    )
    model, images = (
        load_weights(digits(), result._read("weights.safetensors")),
        torch.ones(3, 1, 8, 8),
    )
    assert result.predict(model, images).shape == (3, 4)
    with pytest.raises(InputError, match="not the audited ones"):
        result.predict(digits(), images)
