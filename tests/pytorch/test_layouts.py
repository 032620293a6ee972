"""Axes, loaders, graphs and decoders, beside the models' own passes. The inputs are simulated."""

import numpy as np
import pytest
import torch
import transformers
from audits import audit, rows
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import carscope
from carscope import CarscopeError, Concept

SIZES = {"vocab_size": 30, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


class Turned(nn.Sequential):
    """Works with its channels last, and gives them back first."""

    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Dense(nn.Conv2d):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], dim=1)


class ChannelsFirstNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Last(nn.Sequential):
    def forward(self, x):
        return super().forward(x).movedim(1, -1)


@pytest.mark.parametrize(
    ("block", "positions"),
    [
        (lambda: Turned(nn.Linear(6, 6)), (2, 3)),
        (lambda: nn.Sequential(ChannelsFirstNorm(6)), (2, 3)),
        (lambda: nn.Sequential(Dense(6, 6, 1)), (2, 3)),
        (lambda: Last(nn.Conv2d(6, 6, 3, padding=1), nn.ReLU()), (1, 2)),
    ],
)
def test_a_layer_with_as_many_channels_as_columns_is_pooled_over_its_positions(block, positions):
    torch.manual_seed(0)
    model, x = nn.Sequential(block()), rows(4, 6, 6, 6)
    found = carscope.activations(model, x, "0", pooling="mean")["0"]
    assert found == pytest.approx(model(x).mean(positions).detach().numpy(), abs=1e-6)


def test_axes_that_cannot_be_established_are_refused():
    class Mixing(nn.Sequential):
        def forward(self, x):
            return super().forward(x) * 0 + x

    model = nn.Sequential(Mixing(nn.Linear(6, 6)))
    with pytest.raises(CarscopeError, match="channels cannot be told"):
        carscope.activations(model, rows(4, 6, 6), "0", pooling="mean")


def test_running_out_of_memory_while_the_axes_are_found_is_not_passed_over():
    model = nn.Sequential(nn.Conv1d(3, 5, 1))

    def fail(_, given):
        if len(given[0]) == 3:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(fail)
    with pytest.raises(CarscopeError, match="runs out of memory"):
        carscope.activations(model, rows(4, 3, 7), "0", pooling="mean")


class Optional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.head = nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x, extra=None):
        return self.head(self.layer(x if extra is None else x + extra.reshape(len(x), -1)))


@pytest.mark.parametrize(
    ("last", "labels", "is_input"),
    [
        (torch.arange(80) % 3, None, False),
        (torch.arange(80) % 3, np.array(["a", "b", "c"] * 27)[:80], False),
        (torch.eye(3)[torch.arange(80) % 3], None, False),
        (rows(80, 4, seed=1), None, True),
        (rows(80, seed=1), torch.arange(80) % 3, True),
    ],
)
def test_an_items_last_member_is_an_input_unless_it_is_the_label(last, labels, is_input):
    torch.manual_seed(0)
    model, x = Optional(), rows(80, 4)
    loader = DataLoader(TensorDataset(x, last), 8)
    concepts = {
        "c": Concept(
            TensorDataset(x[:40] + 1, last[:40]), TensorDataset(x[:40], last[:40]), paired=True
        )
    }
    result = audit(
        model, loader, labels, concepts=concepts, studies=["verdicts"], classes=["a", "b", "c"]
    )
    after, before = (
        model(own, last[:40] if is_input else None).softmax(1) for own in (x[:40] + 1, x[:40])
    )
    assert list(result.tables["effects"]["effect"]) == pytest.approx(
        (after - before).mean(0).tolist(), abs=1e-6
    )


def test_bert_gets_its_segments_from_an_unlabelled_loader():
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    model = transformers.BertForSequenceClassification(
        transformers.BertConfig(**SIZES, **sizes)
    ).eval()
    given = torch.randint(3, 30, (6, 5)), torch.ones(6, 5).long(), torch.randint(2, (6, 5))
    found = carscope.activations(model, DataLoader(TensorDataset(*given)), "bert.pooler")
    assert found["bert.pooler"] == pytest.approx(model.bert(*given)[1].detach().numpy(), abs=1e-6)


@pytest.mark.parametrize("takes", ["the batch", "its attributes", "a tuple"])
def test_graphs(takes, tmp_path):
    from torch_geometric.data import Batch, Data
    from torch_geometric.loader import DataLoader as GraphLoader
    from torch_geometric.nn import GCNConv, global_mean_pool

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.hidden, self.head = GCNConv(3, 8), nn.Linear(8, 8), nn.Linear(8, 2)

        def forward(self, x, edge_index, batch):
            return self.head(self.hidden(global_mean_pool(self.conv(x, edge_index), batch)).tanh())

    class Whole(Net):
        def forward(self, data):
            return super().forward(data.x, data.edge_index, data.batch)

    def chain(n, shift=0):
        size = 3 + n % 4
        edges = torch.stack([torch.arange(size - 1), torch.arange(1, size)])
        return Data(rows(size, 3, seed=n) + shift, edges, y=torch.tensor([n % 2]))

    def as_tuple(graphs):
        joined = Batch.from_data_list(graphs)
        return joined.x, joined.edge_index, joined.batch, joined.y

    torch.manual_seed(0)
    model = Whole() if takes == "the batch" else Net()
    plain, shifted = ([chain(n, shift) for n in range(80)] for shift in (0, 2))
    loader = (
        DataLoader(plain, 8, collate_fn=as_tuple) if takes == "a tuple" else GraphLoader(plain, 8)
    )
    concepts = {"c": Concept(shifted, plain, paired=True), "large": np.arange(80) % 4 > 1}
    result = audit(model, loader, concepts=concepts, studies=["all"], params={"tuning.trials": 2})
    after, before = (Net.forward(model, *as_tuple(own)[:3]).softmax(1) for own in (shifted, plain))
    assert result.tables["effects"]["effect"][1] == pytest.approx(
        (after - before)[:, 1].mean().item(), abs=1e-6
    )
    assert ("failed" in result.manifest, "model/accuracy" in result.metrics) == (False, True)
    assert "as graphs are joined" in result.save(tmp_path).read_text()


def gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(**SIZES, n_embd=16, n_layer=2, n_head=2, initializer_range=0.5)
    return transformers.GPT2ForSequenceClassification(config).eval()


def padded(side):
    generator = torch.Generator().manual_seed(0)
    texts = [torch.randint(3, 30, (3 + n % 5,), generator=generator) for n in range(80)]
    ids = nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_side=side)
    return texts, {"input_ids": ids, "attention_mask": (ids > 0).long()}


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_decoder_is_read_at_its_last_real_token_as_if_it_had_no_padding(side):
    model, (texts, inputs) = gpt2(), padded(side)
    result = audit(model, inputs, layers=["transformer.ln_f"], studies=["usage", "attribution"])
    assert result.manifest["model"]["pooling"] == {"transformer.ln_f": "last"}
    found = carscope.activations(model, inputs, "transformer.ln_f", pooling="last")
    alone = torch.stack([model.transformer(text[None])[0][0, -1] for text in texts])
    assert found["transformer.ln_f"] == pytest.approx(alone.detach().numpy(), abs=1e-4)


def test_left_padding_that_changes_the_output_is_refused_even_at_one_length():
    class Wrapped(nn.Sequential):
        def forward(self, input_ids, attention_mask):
            return self[0](input_ids, attention_mask=attention_mask).logits

    with pytest.raises(CarscopeError, match=r"padded on the left. Pad on the right"):
        audit(Wrapped(gpt2()), padded("left")[1], studies=["verdicts"])


@pytest.mark.parametrize("name", ["Llama", "Bart", "T5"])
def test_token_attributions_add_up(name):
    sizes = {
        "Llama": {
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "initializer_range": 0.5,
        },
        "Bart": {
            "d_model": 16,
            "encoder_layers": 1,
            "decoder_layers": 1,
            "encoder_attention_heads": 2,
            "decoder_attention_heads": 2,
        },
        "T5": {
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 16,
            "num_layers": 1,
            "num_heads": 2,
            "decoder_start_token_id": 0,
        },
    }[name]
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**SIZES, **sizes, num_labels=2)
    model, ids = (
        getattr(transformers, f"{name}ForSequenceClassification")(config),
        torch.randint(3, 30, (80, 6)),
    )
    ids[::2, 1], ids[:, -1] = 3, 2
    layer = {
        "Llama": "model.norm",
        "Bart": "model.encoder.layers.0",
        "T5": "transformer.encoder.final_layer_norm",
    }[name]
    result = audit(
        model,
        {"input_ids": ids},
        layers=[layer],
        studies=["attribution"],
        params={"attribution.steps": 50},
    )
    assert result.metrics["attribution/max_completeness_error"] < 0.05
    assert not any("miss their sum" in note for note in result.notes)


def test_a_map_that_does_not_add_up_is_flagged():
    class Step(nn.Module):
        def forward(self, x):
            return (200 * (x - 0.03)).tanh()

    model, x = nn.Sequential(Step()), 1 + rows(20, 2).abs() * torch.tensor([1, -2])
    region = carscope.CAR().fit(model(x), x[:, 1] > 0)
    with pytest.warns(UserWarning, match="maps miss their sum"):
        carscope.attribute(region, model, x, layer="0", n_steps=3)
