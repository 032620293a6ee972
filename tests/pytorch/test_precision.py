"""Quantised, mixed and checkpointed models, and a study that fails. The inputs are simulated."""

import warnings

import pytest
import torch
from audits import audit, mlp, rows
from torch import nn
from torch.ao import quantization
from torch.utils.checkpoint import checkpoint

import carscope
from carscope import Concept
from carscope.models.identity import weights_digest

X = rows(80, 4)
SHIFT = {"c": Concept(add=lambda x: x + 1)}


def effects(result):
    return list(result.tables["effects"]["effect"])


def by_loop(model, x=X):
    return (model(x + 1).float().softmax(1) - model(x).float().softmax(1)).mean(dim=0).tolist()


def quantised(how, model):
    with warnings.catch_warnings(action="ignore"):
        if how == "dynamic":
            return quantization.quantize_dynamic(model, {nn.Linear})
        model = nn.Sequential(quantization.QuantStub(), *model, quantization.DeQuantStub()).eval()
        model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
        model = quantization.prepare(model)
        model(torch.cat([X, X + 1]))
        return quantization.convert(model)


@pytest.mark.parametrize("how", ["dynamic", "static"])
def test_a_quantised_model_has_a_whole_audit_and_no_false_control(how):
    model = quantised(how, mlp())
    result = audit(model, X, concepts=SHIFT, studies=["all"])
    assert "failed" not in result.manifest
    assert effects(result) == pytest.approx(by_loop(model), abs=1e-3)
    assert result.concepts["accuracy_random"].isna().all()
    other = mlp()
    other[0].weight.data[0, 0] *= -1
    assert (
        weights_digest(quantised(how, other))
        != weights_digest(model)
        == weights_digest(quantised(how, mlp()))
    )


class Mixed(nn.Module):
    """Its first weights are not those that the input meets."""

    def __init__(self, outer, inner):
        super().__init__()
        self.head, self.body = nn.Linear(8, 3).to(inner), nn.Linear(4, 8).to(outer)

    def forward(self, x):
        return self.head(self.body(x).tanh().to(self.head.weight.dtype))


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (torch.float32, torch.bfloat16),
        (torch.float64, torch.float32),
        (torch.bfloat16, torch.float32),
    ],
)
@pytest.mark.parametrize("as_given", [True, False])
def test_a_model_of_mixed_precision(outer, inner, as_given):
    torch.manual_seed(0)
    model = Mixed(outer, inner)
    result = audit(
        model, X.to(outer) if as_given else X, concepts=SHIFT, layers=["body"], studies=None
    )
    assert "failed" not in result.manifest
    assert effects(result) == pytest.approx(by_loop(model, X.to(outer)), abs=2e-3)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_changes_nothing(reentrant):
    class Thrifty(nn.Sequential):
        def forward(self, x):
            return self[2](checkpoint(self[1], self[0](x), use_reentrant=reentrant))

    blocks = mlp()[:2], mlp()[2:4], mlp()[4]
    plain, thrifty = (
        audit(kind(*blocks), X, concepts=SHIFT, layers=["0", "1.2"], studies=None)
        for kind in (nn.Sequential, Thrifty)
    )
    assert thrifty.metrics == plain.metrics
    assert "attribution/max_r_vanilla" in plain.metrics


def test_inference_mode_changes_nothing():
    expected = audit(mlp(), X, concepts=SHIFT, studies=None)
    with torch.inference_mode():
        model, inputs = mlp(), X.clone()
        weights = model[0].weight
        assert audit(model, inputs, concepts=SHIFT, studies=None).metrics == expected.metrics
    assert audit(model, inputs, concepts=SHIFT, studies=None).metrics == expected.metrics
    assert model[0].weight is weights


def test_a_class_that_is_ruled_out_has_no_probability():
    class Masked(nn.Sequential):
        def forward(self, x):
            logits = super().forward(x)
            return logits.masked_fill((x[:, :1] > 0) & (torch.arange(3) == 1), -torch.inf)

    model = Masked(*mlp())
    result = audit(model, X, concepts=SHIFT, studies=None)
    assert "failed" not in result.manifest
    assert effects(result) == pytest.approx(by_loop(model), abs=1e-6)


class NoWayBack(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, slope):
        raise NotImplementedError("This kernel has no backward pass")


def test_one_studys_failure_costs_no_other():
    model = mlp()
    model[0].register_forward_hook(lambda module, given, output: NoWayBack.apply(output))
    with pytest.warns(UserWarning, match=r"The attribution study failed.*no backward pass"):
        result = carscope.audit(
            model, X, concepts=SHIFT, layers="3", studies=["verdicts", "attribution", "accuracy"]
        )
    assert effects(result) == pytest.approx(by_loop(model), abs=1e-6)
    assert (list(result.manifest["failed"]), "accuracy" in result.tables) == (["attribution"], True)
