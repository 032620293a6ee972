"""Models that break other tools. Each is checked against values computed without hooks."""

import copy
from collections import OrderedDict

import numpy as np
import pytest
import torch
from audits import audit, fitted_rows, mlp, rows, saved_activations
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader

import carscope
from carscope import CarscopeError

X, Y = rows(80, 4), torch.arange(80) % 3


def check(result, layer, expected):
    wanted = expected.detach()[fitted_rows(result)].flatten(1).numpy()
    assert saved_activations(result, layer) == pytest.approx(wanted, abs=1e-5)


def check_tcav(result, layer, hidden, rest, labels=Y):
    """``rest`` gives the logits when ``hidden``, zeros of the pooled shape, is added there."""
    hidden.requires_grad_()
    own = rest(hidden).softmax(dim=1)[range(len(labels)), labels]
    slopes = torch.autograd.grad(own.sum(), hidden)[0].numpy()
    rising = slopes @ result.probe(layer, "c", "cav").coef_[0] > 0
    expected = [rising[labels == label].mean() for label in labels.unique()]
    assert list(result.scores.query("layer == @layer")["tcav"]) == pytest.approx(expected)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.branch, self.unused = nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 6)
        self.relu, self.head = nn.ReLU(inplace=True), nn.Linear(6, 3)

    def forward(self, x):
        x = self.relu(self.first(x))
        out = self.branch(x)
        out += x
        return self.head(self.relu(out))


def test_in_place_operations_a_skip_connection_and_a_module_called_twice():
    model = Residual()
    result = audit(model, X, Y, layers=["relu#2", "branch", "first"])
    assert result.manifest["parameters"]["layers"] == ["first", "branch", "relu#2"]
    x = model.first(X).relu()
    check(result, "first", model.first(X))
    check(result, "branch", model.branch(x))
    check(result, "relu#2", (model.branch(x) + x).relu())
    check_tcav(
        result, "branch", torch.zeros(80, 6), lambda d: model.head((model.branch(x) + d + x).relu())
    )


def test_the_default_layers_are_not_those_that_a_skip_goes_round():
    assert audit(Residual(), X, Y).manifest["parameters"]["layers"] == ["relu#1", "relu#2"]


def test_a_resnet_gets_its_four_stages_pooled_by_width():
    from torchvision.models import resnet18

    torch.manual_seed(0)
    result = audit(resnet18(num_classes=3), rows(80, 3, 64, 64), Y, studies=["accuracy"])
    pooling = {"layer1": "mean", "layer2": "none", "layer3": "none", "layer4": "none"}
    assert result.manifest["model"]["pooling"] == pooling


@pytest.mark.parametrize(
    ("layer", "message"),
    [("relu", "'relu#1' to 'relu#2'"), ("unused", "ran 0 times"), ("brnch", "mean 'branch'")],
)
def test_unclear_layers_name_the_fix(layer, message):
    with pytest.raises(CarscopeError, match=message):
        audit(Residual(), X, Y, layers=[layer])


def test_the_list_of_layers():
    listed = carscope.layers(Residual(), X)
    assert list(listed["layer"]) == ["first", "relu#1", "branch", "relu#2", "head"]
    assert list(listed["shape"]) == [(6,)] * 4 + [(3,)]


class Both(nn.Linear):
    def forward(self, x):
        return {"plain": super().forward(x), "squashed": super().forward(x).tanh()}


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.both, self.head = Both(4, 5), nn.Linear(7, 3)

    def forward(self, scan, history):
        hidden = self.both(scan)["squashed"]
        return hidden, self.head(torch.cat([hidden, history], dim=1))


@pytest.mark.parametrize("form", ["tuple", "dict", "dataset", "loader of dicts"])
def test_several_inputs_and_outputs(form):
    model, history = TwoInputs(), rows(80, 2, seed=1)
    items = [{"history": h, "scan": x, "label": y} for x, h, y in zip(X, history, Y, strict=True)]
    given = {
        "tuple": ((X, history.numpy()), Y),
        "dict": ({"history": history, "scan": X}, Y),
        "dataset": (torch.utils.data.TensorDataset(X, history, Y),),
        "loader of dicts": (DataLoader(items, batch_size=7, shuffle=True, drop_last=True),),
    }[form]
    result = audit(model, *given, layers=["both:squashed"], output=1)
    hidden = model.both(X)["squashed"]
    check(result, "both:squashed", hidden)
    check_tcav(
        result,
        "both:squashed",
        torch.zeros(80, 5),
        lambda d: model.head(torch.cat([hidden + d, history], dim=1)),
    )


def test_several_outputs_are_never_guessed_between():
    inputs = X, rows(80, 2)
    with pytest.raises(CarscopeError, match="output: one of '0', '1'"):
        audit(TwoInputs(), inputs, Y)
    with pytest.raises(CarscopeError, match="'both:plain', 'both:squashed'"):
        audit(TwoInputs(), inputs, Y, layers=["both"], output=1)
    with pytest.raises(CarscopeError, match=r"does not depend.*'both:squashed'"):
        audit(TwoInputs(), inputs, Y, layers=["both:plain"], output=1)


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = nn.LSTM(2, 5), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0].mean(dim=0))


@pytest.mark.parametrize("pooling", ["none", "mean", "max", "first"])
def test_a_sequence_first_lstm_whose_batch_is_as_long_as_its_series(pooling):
    model, series = TimeFirst(), rows(80, 5, 2)
    options = {"layers": ["lstm"], "pooling": pooling, "params": {"batch_size": 5}}
    result = audit(model, series, Y, sequence_first=True, studies=None, **options)
    states = model.lstm(series.transpose(0, 1))[0].transpose(0, 1)
    pooled = {"none": states, "mean": states.mean(1), "max": states.amax(1), "first": states[:, 0]}
    check(result, "lstm", pooled[pooling])
    if pooling == "mean":
        check_tcav(result, "lstm", torch.zeros(80, 5), lambda d: model.head(states.mean(1) + d))
    with pytest.raises(CarscopeError, match="sequence_first"):
        audit(model, series, Y, **options)


def test_a_model_that_turns_its_own_input():
    class Turning(TimeFirst):
        def forward(self, x):
            return self.head(self.lstm(x.transpose(0, 1))[1][0][-1])

    model, series = Turning(), rows(80, 5, 2)
    last = model.lstm(series.transpose(0, 1))[1][0][0]
    check(audit(model, series, Y, layers=["lstm:1:0"]), "lstm:1:0", last)
    with pytest.raises(CarscopeError, match="name 'lstm:1:0'"):
        audit(model, series, Y, layers=["lstm"])


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.gru = nn.Embedding(50, 4), nn.GRU(4, 6, bidirectional=True)
        self.top, self.head = nn.GRU(12, 6), nn.Linear(6, 3)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embed(tokens), lengths, enforce_sorted=False)
        return self.head(self.top(self.gru(packed)[0])[1][0])


def sentences():
    random = np.random.default_rng(0)
    return [torch.tensor(random.integers(1, 50, random.integers(3, 9))) for _ in range(80)]


def test_a_loader_that_pads_time_first_into_packed_sequences():
    def collate(items):
        tokens, labels = zip(*items, strict=True)
        return pad_sequence(tokens), torch.tensor([*map(len, tokens)]), torch.stack(labels)

    model, texts = Packing(), sentences()
    loader = DataLoader(list(zip(texts, Y, strict=True)), collate_fn=collate)
    result = audit(model, loader, layers=["embed", "gru"], studies=None)
    alone = [model.gru(model.embed(tokens))[0] for tokens in texts]
    check(result, "embed", torch.stack([model.embed(tokens).mean(0) for tokens in texts]))
    check(result, "gru", torch.stack([states.mean(0) for states in alone]))

    def rest(moves):
        last = [model.top(states + move)[1][0] for states, move in zip(alone, moves, strict=True)]
        return model.head(torch.stack(last))

    check_tcav(result, "gru", torch.zeros(80, 12), rest)
    assert result.metrics["attribution/max_completeness_error"] < 0.01
    with pytest.raises(CarscopeError, match="masked_mean"):
        audit(model, loader, layers=["gru"], pooling="mean")


def test_a_hugging_face_model_on_padded_batches():
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    names = {0: "no", 1: "maybe", 2: "yes"}
    config = BertConfig(
        vocab_size=50, num_hidden_layers=2, id2label=names, initializer_range=0.5, **sizes
    )
    model, texts = BertForSequenceClassification(config), sentences()
    tokens = pad_sequence(texts, batch_first=True)
    inputs = {"input_ids": tokens, "attention_mask": (tokens > 0).long()}
    pooling = {
        "bert.encoder.layer.0": "masked_mean",
        "bert.encoder": "first",
        "bert.embeddings": "max",
    }
    result = audit(model, inputs, Y, layers=list(pooling), pooling=pooling, studies=None)
    alone = [model.eval()(text[None], output_hidden_states=True).hidden_states for text in texts]
    check(result, "bert.embeddings", torch.stack([states[0][0].amax(0) for states in alone]))
    check(result, "bert.encoder.layer.0", torch.stack([states[1][0].mean(0) for states in alone]))
    check(result, "bert.encoder", torch.stack([states[2][0, 0] for states in alone]))
    assert set(result.scores["label"]) == set(names.values())


def test_reading_the_padding_from_the_tokens_is_no_skip_connection():
    class Averaging(nn.Sequential):
        def forward(self, tokens):
            return self[1](self[0](tokens).sum(dim=1) / (tokens > 0).sum(dim=1, keepdim=True))

    model = Averaging(nn.Embedding(50, 4, padding_idx=0), mlp())
    tokens = pad_sequence(sentences(), batch_first=True)
    assert (
        not audit(model, tokens, Y, layers=["0"], studies=["usage"])
        .tables["usage"]["bypassed"]
        .any()
    )


def test_torchs_own_transformer_with_a_padding_mask():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
            self.encoder, self.head = nn.TransformerEncoder(block, 2), nn.Linear(4, 3)

        def forward(self, x, padding_mask):
            return self.head(self.encoder(x, src_key_padding_mask=padding_mask)[:, 0])

    model, series, lengths = Encoder(), rows(80, 6, 4), 2 + torch.arange(80) % 5
    padding = torch.arange(6) >= lengths[:, None]
    result = audit(model, (series, padding), Y, layers=["encoder.layers.0"])
    block = model.eval().encoder.layers[0]
    alone = [block(x[None, :n])[0].mean(0) for x, n in zip(series, lengths, strict=True)]
    check(result, "encoder.layers.0", torch.stack(alone))


def test_channels_are_found_when_the_sizes_do_not_tell():
    model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.ReLU(), nn.Linear(4, 4), nn.ReLU())
    series = rows(6, 4, 4)
    found = carscope.activations(model, series, ["1", "3"], pooling="mean")
    assert found["1"] == pytest.approx(model[:2](series).mean(2).detach().numpy())
    assert found["3"] == pytest.approx(model(series).mean(1).detach().numpy())


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        lambda model: torch.compile(nn.DataParallel(model), backend="eager"),
        lambda model: nn.Sequential(torch.compile(model[0], backend="eager"), *model[1:]),
        lambda model: model.requires_grad_(False),
        lambda model: model.double(),
    ],
)
def test_wrappers_and_frozen_weights_change_nothing(wrap):
    expected, model = audit(mlp(), X, Y, layers=["0", "3"]), wrap(mlp())
    model(X.to(next(model.parameters()).dtype))  # compiles it, without hooks
    with torch.inference_mode():
        result = audit(model, X, Y, layers=["0", "3"])
    check(result, "3", mlp()[:4](X))
    assert result.scores.equals(expected.scores)


def test_a_wrapped_models_own_names_work_too():
    check(audit(nn.DataParallel(mlp()), X, Y, layers=["module.1"]), "module.1", mlp()[:2](X))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    result = audit(mlp().to(dtype), X, Y, layers=["3"], studies=None)
    expected = mlp()[:4](X)[fitted_rows(result)].detach().numpy()
    assert saved_activations(result, "3") == pytest.approx(expected, abs=0.02)
    assert result.scores["tcav"].notna().all()


def test_a_backbone_run_under_no_grad():
    class Frozen(nn.Sequential):
        def forward(self, x):
            with torch.no_grad():
                x = self.backbone(x)
            return self.head(x)

    model = Frozen(OrderedDict(backbone=mlp()[:4], head=mlp()[4]))
    result = audit(model, X, Y, layers=["backbone.1", "backbone"], studies=None)
    check_tcav(result, "backbone", torch.zeros(80, 8), lambda d: model.head(model.backbone(X) + d))
    assert result.scores.query("layer == 'backbone.1'")["tcav"].isna().all()
    assert "TCAV is left empty at backbone.1" in str(result)
    assert "Attribution did not run" in str(result)


class Counting(nn.Module):
    """Changes a buffer even in evaluation mode, and fails after a while if told to."""

    def __init__(self, limit):
        super().__init__()
        self.limit = limit
        self.register_buffer("seen", torch.zeros(1))

    def forward(self, x):
        self.seen += 1
        if len(x) > self.limit:
            raise KeyboardInterrupt
        return x


@pytest.mark.parametrize("limit", [1, 50, 1000])
def test_the_model_is_as_it_was_even_after_a_failure(limit):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), Counting(limit), mlp())
    model[0].weight.grad, model[0].bias.requires_grad = torch.ones(4, 4), False
    model[2].eval()
    model[0].register_forward_hook(lambda *_: None)

    def state():
        modules = [(m.training, len(m._forward_hooks)) for m in model.modules()]
        weights = [(p.requires_grad, str(p.grad), p.device) for p in model.parameters()]
        values = {name: value.tolist() for name, value in model.state_dict().items()}
        return copy.deepcopy((modules, weights, values, torch.get_rng_state().tolist()))

    before, finished = state(), False
    try:
        finished = bool(audit(model, X, Y, studies=None))
    except KeyboardInterrupt:
        finished = False
    assert finished == (limit == 1000)
    assert state() == before


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), mlp()), "others in its batch"),
        (nn.Sequential(nn.Linear(5, 4), mlp()), r"fails on examples.*\(2, 4\) torch.float32"),
        (nn.Sequential(nn.LazyLinear(3)), "lazy layers"),
        (object(), "torch.nn.Module"),
    ],
)
def test_models_that_cannot_be_audited(model, message):
    with pytest.raises(CarscopeError, match=message):
        audit(model, X, Y)


def test_dropout_that_stays_on_is_refused():
    class Noisy(nn.Module):
        def forward(self, x):
            return nn.functional.dropout(x)

    with pytest.raises(CarscopeError, match="on every pass"):
        audit(mlp(3, Noisy()), X, Y)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_on_the_gpu_stays_there_and_agrees_with_the_cpu():
    model = Residual().cuda()
    check(audit(model, X, Y, layers=["first"], studies=None), "first", Residual().first(X))
    assert next(model.parameters()).is_cuda
