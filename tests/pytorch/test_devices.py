"""Every study on a stand-in for a second device."""

import runpy
import warnings

import pytest
import torch
from audits import audit, mlp, rows
from second_device import DEVICE, SecondDevice
from torch import nn

from carscope import CarscopeError
from carscope.probes.fast.device_products import products_on, row_products
from carscope.pytorch.devices import moved_to
from support import ROOT

CHECKS = runpy.run_path(ROOT / "benchmarks/devices.py")


def test_the_stand_in_refuses_what_a_gpu_would():
    with SecondDevice():
        there = torch.ones(3).to(DEVICE)
        assert (there[1:] * 2).device == DEVICE
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
        assert there.cpu().numpy().tolist() == [1, 1, 1]
        with products_on(str(DEVICE)):
            assert row_products(*[rows(3, 2).numpy()] * 2).shape == (3, 3)


@pytest.mark.parametrize(
    "name", ["images", "series", "tokens", pytest.param("digits", marks=pytest.mark.slow)]
)
def test_every_study_gives_the_cpus_results(name):
    run = CHECKS["audits"]()[name]
    with warnings.catch_warnings(action="ignore"):
        on_cpu = run("cpu")
        with SecondDevice() as device:
            on_device = run(str(DEVICE))
    assert (on_device.manifest["device"], device.calls > 1000) == (str(DEVICE), True)
    assert "failed" not in on_cpu.manifest
    assert list(CHECKS["faults"](name, on_cpu, on_device)) == []


def test_running_out_of_memory_in_the_trial_passes_makes_the_batches_smaller():
    expected = audit(mlp(), rows(80, 4), studies=None)
    with SecondDevice(room=4):
        result = audit(mlp().to(DEVICE), rows(80, 4), studies=None)
    assert result.manifest["model"]["batch_size"] == 4
    assert result.metrics == pytest.approx(expected.metrics, abs=1e-4)
    with SecondDevice(room=1), pytest.raises(CarscopeError, match="runs out of memory"):
        audit(mlp().to(DEVICE), rows(80, 4))


def test_a_model_that_is_spread_over_devices_stays_so():
    with SecondDevice():
        model = moved_to(nn.Sequential(nn.Linear(2, 2).to(DEVICE), nn.Linear(2, 2)), "cpu")
        assert [layer.weight.device.type for layer in model] == [DEVICE.type, "cpu"]


def test_tf32_is_off_during_an_audit_and_restored_after(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    model, seen, backends = mlp(), set(), (torch.backends.cuda.matmul, torch.backends.cudnn)
    model.register_forward_hook(lambda *_: seen.update(own.allow_tf32 for own in backends))
    audit(model, rows(80, 4))
    assert (seen, [own.allow_tf32 for own in backends]) == ({False}, [True, True])
