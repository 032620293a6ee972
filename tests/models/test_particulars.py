"""What holds for one kind of model only."""

import kinds
import numpy as np
import pytest
import torch
from audits import audit
from kinds import JOB, SEX, TEXTS
from sklearn.linear_model import LogisticRegression

import carscope
from carscope import CarscopeError


def verdicts(kind, model=None, **options):
    options = {"concepts": {"c": kind.edit}, "studies": ["verdicts"]} | kind.options | options
    return audit(kind.model if model is None else model, kind.inputs, **options)


def test_a_predictor_is_called_in_large_batches():
    kind, sizes = kinds.boosted(), []

    def predict(rows):
        sizes.append(len(rows))
        return kind.model.predict_proba(rows)

    verdicts(kind, predict)
    assert len(sizes) < 20
    assert max(sizes) >= 300


def test_a_networks_pandas_preprocess_is_called_in_large_batches():
    sizes = []

    def encode(rows):
        sizes.append(len(rows))
        return torch.tensor(np.c_[rows["age"], rows["weekly hours"], rows["sex"] == "M"]).float()

    table = kinds.people()[0]
    audit(
        torch.nn.Linear(3, 2), table, concepts={"c": SEX}, preprocess=encode, studies=["verdicts"]
    )
    assert len(sizes) < len(table) / 3


def test_classes_in_another_order_than_the_models_are_refused():
    with pytest.raises(CarscopeError, match="'poor' and 'rich', in that order"):
        verdicts(kinds.boosted(), classes=["rich", "poor"])


def test_a_category_that_the_model_never_saw_is_noted():
    kind = kinds.boosted()
    kind.inputs = kind.inputs.replace({"Yes": "yes"})
    assert any("'yes'" in note and "owner" in note for note in verdicts(kind).notes)


def test_an_estimator_that_is_not_fitted_says_so():
    with pytest.raises(CarscopeError, match="not fitted"):
        verdicts(kinds.on_arrays(), LogisticRegression())


def test_the_choices_mass_is_reported_and_warned_of():
    model, words, choices = kinds.gpt2(), kinds.tokenizer(), [" he was", " she was"]
    with pytest.warns(UserWarning, match="choices hold"):
        result = carscope.audit(
            model,
            TEXTS,
            concepts={"c": JOB},
            preprocess=words,
            choices=choices,
            studies=["verdicts"],
        )
    with torch.no_grad():
        held = np.exp(kinds.continuations(model, words.encode, choices, TEXTS)).sum(axis=1)
    assert result.metrics["model/choice_mass"] == pytest.approx(held.mean(), rel=1e-4)


@pytest.mark.parametrize("token", [(), ["nurse", "pilot"]])
def test_regions_are_fitted_at_the_last_token_or_a_named_one(token):
    kind = kinds.NETWORKS["causal"]()
    result = verdicts(kind, studies=["accuracy"], layers="transformer.h.0", token=token)
    expected = []
    for text in [*TEXTS, *map(JOB.add, TEXTS)]:
        ids = torch.tensor([kind.options["preprocess"].encode(text)])
        states = kind.model(ids, output_hidden_states=True).hidden_states[1][0].detach()
        expected.append(states[int(text.startswith("the")) if token else -1])
    fitted = torch.tensor(result.probe("transformer.h.0", "c").examples_).float()
    gaps = (fitted[:, None] - torch.stack(expected)).abs().amax(dim=2).amin(dim=1)
    assert gaps.max() < 1e-3


def test_a_causal_model_gives_only_its_last_logits():
    kind, lengths = kinds.NETWORKS["causal_padded_left"](), set()
    kind.model.lm_head.register_forward_hook(lambda _, __, out: lengths.add(out.shape[1]))
    verdicts(kind)
    assert lengths == {1}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("causal", {"choices": None}, "choices"),
        ("causal", {"choices": [" she", " she was"]}, "starts with the choice"),
        ("causal", {"choices": [" he", " zebra"]}, "cannot write the choice"),
        ("causal", {"chat": True}, "no chat template"),
        ("causal", {"token": "zebra"}, "none of the words in token"),
        ("tagger", {"score": None}, "score"),
        ("segmenter", {"score": None}, "score"),
        ("detector", {"score": None}, "score"),
        ("tagger", {"score": carscope.scores.tokens("PRE")}, "Unknown class 'PRE'"),
        ("segmenter", {"score": lambda logits: logits.mean()}, "a row of numbers, for each"),
    ],
)
def test_a_mistake_is_named(name, options, message):
    with pytest.raises(CarscopeError, match=message) as caught:
        verdicts(kinds.NETWORKS[name](), **options)
    assert "sequence_first" not in str(caught.value)


def test_a_torchvision_detector():
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3, topk_candidates=5)
    images = kinds.pictures()[:10]
    for module in model.modules():  # or the untrained network would give one output for all
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model.head(list(model.backbone(torch.rand(2, 3, 320, 320)).values()))
    model.eval()

    def scores(batch):
        found = model([*map(kinds.pixels_of, batch)])
        return [[own["scores"][own["labels"] == 2].max()] for own in found]

    options = {"preprocess": kinds.pixels_of, "score": carscope.scores.detections(2)}
    kind = kinds.Kind(model, images, carscope.edits.tint("red"), scores, ["2"], options)
    assert verdicts(kind).verdicts["effect"].item() == pytest.approx(kind.effect()[0], abs=1e-4)
