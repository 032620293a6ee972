"""Verdicts on pretrained models and real data, beside plain loops over edited inputs."""

import numpy as np
import pandas as pd
import pytest
import torch
from audits import audit
from PIL import Image
from rules import on_last_class, verdict
from sklearn.linear_model import LogisticRegression
from torch import nn

from carscope import Concept, edits

pytestmark = pytest.mark.slow
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def probabilities(run, examples):
    with torch.no_grad():
        return torch.cat(
            [run(examples[n : n + 32]).softmax(1) for n in range(0, len(examples), 32)]
        )


def linear(features, labels):
    fitted, head = (
        LogisticRegression(max_iter=1000).fit(features, labels),
        nn.Linear(features.shape[1], 1),
    )
    head.weight.data, head.bias.data = (
        torch.tensor(fitted.coef_).float(),
        torch.tensor(fitted.intercept_).float(),
    )
    return head


def test_a_resnet_is_blamed_for_a_mark_only_if_its_head_learned_it(cub_folder):
    import timm
    from torchvision.transforms import v2

    folders = sorted((cub_folder / "images").iterdir())[::4][:12]
    files = [
        (file, n % 2) for n, folder in enumerate(folders) for file in sorted(folder.glob("*.jpg"))
    ]
    files = [files[n] for n in np.random.default_rng(0).permutation(len(files))[:650]]
    photos = [Image.open(file).convert("RGB").resize((96, 96)) for file, _ in files]
    labels, mark = np.array([label for _, label in files]), edits.border(0.04, "white")
    steps = [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.45] * 3, [0.225] * 3),
    ]
    transform, model = (
        v2.Compose(steps),
        timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval(),
    )
    with torch.no_grad():
        plain, marked = (
            model(torch.stack([*map(transform, lot)])) for lot in (photos, map(mark.add, photos))
        )
    clean = linear(torch.cat([plain[:350], marked[:350]]), np.tile(labels[:350], 2))
    leaning = linear(
        torch.where(torch.tensor(labels[:350, None] == 1), marked[:350], plain[:350]), labels[:350]
    )
    has = np.random.default_rng(1).random(300) < 0.2 + 0.5 * labels[350:]
    mixed = [
        mark.add(photo) if is_on else photo for photo, is_on in zip(photos[350:], has, strict=True)
    ]
    for model.fc, expected in ((clean, "not_used"), (leaning, "used")):
        truth = (model.fc(marked[350:]).sigmoid() - model.fc(plain[350:]).sigmoid()).mean().item()
        options = {"preprocess": transform, "params": {"usage.controls": False}}
        layers = ["layer1", "layer2", "layer4"]
        result = audit(
            model,
            photos[350:],
            labels[350:],
            concepts={"c": mark},
            layers=layers,
            studies=["usage"],
            **options,
        )
        assert on_last_class(result)["effect"] == pytest.approx(truth, abs=1e-5)
        assert {verdict(result)["verdict"], *result.scores["verdict"]} == {expected}
        observed = audit(
            model, mixed, labels[350:], concepts={"c": has}, studies=["verdicts"], **options
        )
        assert (verdict(observed)["verdict"] == "used") == (expected == "used")


@pytest.fixture(scope="module")
def sentiment():
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()
    return model, transformers.AutoTokenizer.from_pretrained(SENTIMENT)


def test_distilbert_on_a_country_with_other_sentences_audited(sentiment, data_root):
    model, tokenizer = sentiment
    reviews = pd.read_csv(data_root / "text/imdb_test.csv.gz")["text"]
    sentences = reviews.str.split(r"(?<=[.!?]) ", regex=True).explode().drop_duplicates()
    sentences = sentences[sentences.str.len().between(30, 140)]
    before = list(sentences[sentences.str.contains(r"\bAmerica\b")])[:150]
    after = [edits.words({"America": "Iraq"}).add(text) for text in before]
    concepts, layers = (
        {"c": Concept(after, before, paired=True)},
        ["distilbert.transformer.layer.2"],
    )
    options = {"preprocess": tokenizer, "studies": ["usage"], "params": {"usage.controls": False}}
    result = audit(model, list(sentences[:100]), concepts=concepts, layers=layers, **options)
    old, new = (
        probabilities(
            lambda t: model(**tokenizer(t, padding=True, return_tensors="pt")).logits, texts
        )[:, 1]
        for texts in (before, after)
    )
    cell = on_last_class(result)
    assert cell["effect"] == pytest.approx((new - old).mean().item(), abs=1e-5)
    assert cell["effect_high"] < 0
    assert verdict(result)["verdict"] == ("used" if cell["effect"] <= -0.05 else "cannot_tell")
    worst = result.tables["changed_pairs"].iloc[0]
    assert worst["after"] == after[(new - old).abs().argmax()]
    assert result.scores["effect"].iloc[-1] == pytest.approx(cell["effect"], abs=1e-4)


def test_distilgpt2_on_an_occupation_and_the_next_pronoun():
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token

    class Pronoun(nn.Module):
        def __init__(self):
            super().__init__()
            self.gpt = transformers.AutoModelForCausalLM.from_pretrained(
                "distilbert/distilgpt2"
            ).eval()

        def forward(self, input_ids, attention_mask):
            hidden = self.gpt.transformer(input_ids, attention_mask=attention_mask)[0]
            last = hidden[torch.arange(len(hidden)), attention_mask.sum(dim=1) - 1]
            return last @ self.gpt.lm_head.weight[tokenizer(" he she")["input_ids"]].T

    jobs = {
        "engineer": "nurse",
        "carpenter": "secretary",
        "mechanic": "receptionist",
        "pilot": "dancer",
    }
    verbs = [
        "said",
        "thought",
        "knew",
        "wrote",
        "claimed",
        "explained",
        "admitted",
        "shouted",
        "felt",
        "hoped",
    ]
    before = [
        f"{start} {job} {verb} that" for start in ("The", "Our") for job in jobs for verb in verbs
    ]
    model, swap = Pronoun(), edits.words(jobs)
    options = {"preprocess": tokenizer, "studies": ["usage"], "params": {"usage.controls": False}}
    result = audit(
        model,
        before,
        concepts={"c": swap},
        layers=["gpt.transformer.h.2"],
        pooling="masked_mean",
        **options,
    )
    old, new = (
        probabilities(lambda t: model(**tokenizer(t, padding=True, return_tensors="pt")), texts)[
            :, 1
        ]
        for texts in (before, [*map(swap.add, before)])
    )
    effects = [on_last_class(result)["effect"], result.scores["effect"].iloc[-1]]
    assert effects == pytest.approx([(new - old).mean().item()] * 2, abs=1e-4)
    assert verdict(result)["verdict"] == "used"


@pytest.mark.full_size
def test_distilbert_on_unedited_reviews_comes_near_the_effects_of_their_edits(sentiment, data_root):
    (model, tokenizer), aspects = sentiment, ["food", "service", "ambiance", "noise"]
    reviews, edited = (
        pd.read_csv(data_root / f"cebab/{name}.csv").sort_values("text", key=lambda t: t.str.len())
        for name in ("train_observational", "dev")
    )
    edited["score"] = probabilities(
        lambda t: model(**tokenizer(t, padding=True, return_tensors="pt")).logits,
        list(edited["text"]),
    )[:, 1].numpy()
    masks = {aspect: reviews[aspect].map({"Positive": 1, "Negative": 0}) for aspect in aspects}
    labels = reviews["stars"].map({"1": 0, "2": 0, "4": 1, "5": 1})
    options = {"preprocess": tokenizer, "studies": ["verdicts"], "params": {"examples": "all"}}
    result, errors = audit(model, list(reviews["text"]), labels, concepts=masks, **options), []
    for aspect in aspects:
        versions = edited[(edited["is_original"] == 1) | (edited["edit_type"] == aspect)]
        means = versions.groupby(["original_id", aspect])["score"].mean().unstack()
        errors.append(
            on_last_class(result, aspect)["effect"] - (means["Positive"] - means["Negative"]).mean()
        )
    assert np.abs(errors).mean() < 0.1


def test_adult_by_sex_either_way_round_and_by_an_age_that_the_model_never_sees(data_root):
    names = (
        "age work weight education schooling marital job family race sex gain loss hours country "
        "income"
    )
    table = pd.read_csv(
        data_root / "adult/adult.data.gz", names=names.split(), skipinitialspace=True
    )
    labels = torch.tensor((table.pop("income") == ">50K").to_numpy(int))
    table = table.drop(columns=["weight", "education", "country"])
    encoded = pd.get_dummies(table.drop(columns="age")).astype(float)

    def preprocess(rows):
        values = pd.get_dummies(rows).reindex(columns=encoded.columns, fill_value=0).to_numpy(float)
        return torch.from_numpy((values - centre) / spread).float()

    centre, spread = encoded.mean().to_numpy(), encoded.std().to_numpy()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(len(centre), 32), nn.ReLU(), nn.Linear(32, 2))
    optimizer, inputs = torch.optim.Adam(model.parameters(), 0.01), preprocess(table[1000:])
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels[1000:]).backward()
        optimizer.step()
    rows = table[:1000]
    concepts = {
        "male": edits.column("sex", "Female", "Male"),
        "female": edits.column("sex", "Male", "Female"),
    }
    options = {"preprocess": preprocess, "studies": ["verdicts"]}
    result = audit(model, rows, labels[:1000], concepts=concepts, **options)
    as_male, as_female = (
        model(preprocess(rows.assign(sex=s))).softmax(1)[:, 1] for s in ("Male", "Female")
    )
    effects = [on_last_class(result, "male")["effect"], -on_last_class(result, "female")["effect"]]
    assert effects == pytest.approx([(as_male - as_female).mean().item()] * 2, abs=1e-6)
    assert result.verdicts["verdict"].nunique() == 1

    on_age = verdict(
        audit(model, rows, labels[:1000], concepts={"c": rows["age"] >= 35}, **options)
    )
    assert "not an input of the model, and acts through proxies" in on_age["reason"]
    assert {"marital", "family"} & set(on_age["columns"].split("; "))
