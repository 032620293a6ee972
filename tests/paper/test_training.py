import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import carscope
from carscope.config.params import TrainParams
from carscope.paper import training
from carscope.paper.cases.digits import network
from carscope.paper.data import Split
from carscope.pytorch.devices import choose_device, load_weights, place
from carscope.storage.disk import DiskStore
from carscope.tasks.train import Checkpoint

HAS_GPU = torch.cuda.is_available() or torch.backends.mps.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="no CUDA or MPS device")


def train(examples, device="cpu", params=None, **options):
    params = params or TrainParams(epochs=4, learning_rate=0.01)
    device = choose_device(device)
    return training.train(network.digits, examples, params, seed=0, device=device, **options)


@pytest.mark.parametrize("device", ["cpu", pytest.param("auto", marks=needs_gpu)])
def test_resuming_gives_the_same_weights_bit_for_bit(digit_examples, tmp_path, device):
    examples, _ = digit_examples
    checkpoint = Checkpoint(DiskStore(tmp_path), "key")

    def save_then_stop(state):
        checkpoint.save(state)
        if len(state.history) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(examples, device, after_epoch=save_then_stop)
    assert len(list(tmp_path.glob("*/objects/*"))) == 2  # the last epoch's files only
    epochs = []
    resumed = train(
        examples,
        device,
        resume=checkpoint.load(),
        after_epoch=lambda state: epochs.append(len(state.history)),
    )
    straight = train(examples, device)
    assert epochs == [3, 4]
    assert resumed.history == straight.history
    for name, weights in straight.weights.items():
        assert np.array_equal(resumed.weights[name], weights)


def test_stops_early_and_keeps_the_best_epoch(digit_examples):
    examples, _ = digit_examples
    state = train(examples, params=TrainParams(epochs=200, patience=2, learning_rate=0.02))
    losses = [epoch["validation_loss"] for epoch in state.history]
    assert len(losses) == np.argmin(losses) + 1 + 2 < 200
    best = load_weights(network.digits(), state.best_weights)
    assert training.evaluate(best, examples, Split.VALIDATION, "cpu")[0] == pytest.approx(
        min(losses), rel=1e-4
    )


def test_the_test_split_plays_no_part(digit_examples):
    examples, _ = digit_examples
    labels = np.where(examples.splits == Split.TEST, 0, examples.labels)
    spoiled = type(examples)(**{**vars(examples), "labels": labels})
    assert train(spoiled).history == train(examples).history


def test_divergence_is_an_error(digit_examples):
    with pytest.raises(carscope.CarscopeError, match="learning_rate"):
        train(digit_examples[0], params=TrainParams(learning_rate=1e30))


def test_the_mnist_network_is_the_papers():
    model, images = network.mnist().eval(), torch.rand(3, 1, 28, 28)
    found = carscope.activations(model, images, ["conv1", "conv2", "lin1", "lin2"])
    assert [values.shape[1] for values in found.values()] == [2304, 512, 10, 5]
    convolution = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
    in_table_order = functional.max_pool2d(convolution(images).relu(), 2)
    assert np.array_equal(found["conv1"], in_table_order.flatten(1).detach())


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA is present")
def test_a_missing_device_is_an_error():
    with pytest.raises(carscope.CarscopeError, match="device=auto"):
        choose_device("cuda")


@needs_gpu
def test_the_gpu_explains_as_the_cpu_does(digit_examples):
    examples, truth = digit_examples
    model = load_weights(network.digits(), train(examples).best_weights)
    inputs, labels = examples.inputs(np.arange(100)), examples.labels[:100]
    hidden = carscope.activations(model, inputs, "lin1")["lin1"]
    car, cav = (
        probe.fit(hidden, truth["loop"][:100]) for probe in (carscope.CAR(), carscope.CAV())
    )

    def explain():
        return (
            carscope.activations(model, inputs, "lin1")["lin1"],
            carscope.attribute(car, model, inputs, layer="lin1"),
            carscope.tcav(cav, model, inputs, labels, layer="lin1").to_numpy(),
        )

    on_cpu = explain()
    place(model, choose_device("auto"))
    for found, expected in zip(explain(), on_cpu, strict=True):
        assert found == pytest.approx(expected, abs=1e-3)


def test_gradients_are_accumulated_when_a_batch_does_not_fit(digit_examples):
    def trained(most):
        def limit(_module, inputs):
            if len(inputs[0]) > most:
                raise torch.OutOfMemoryError("simulated")

        def build():
            model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
            model.register_forward_pre_hook(limit)
            return model

        params = TrainParams(epochs=2, optimizer="sgd", learning_rate=0.1, batch_size=100)
        return training.train(build, digit_examples[0], params, seed=0, device="cpu")

    whole, parts = trained(1000), trained(13)
    assert parts.history == [pytest.approx(epoch, abs=1e-5) for epoch in whole.history]
    assert parts.weights["1.weight"] == pytest.approx(whole.weights["1.weight"], abs=1e-5)
