"""One small model of every kind, each with a plain loop that gives its scores."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

import carscope

WORDS = ["the", "nurse", "pilot", "said", "that", "he", "she", "was", "is", "very", "late", "today"]
TEXTS = [
    " ".join(filter(None, words))
    for words in product(
        ["the nurse", "nurse"],
        ["said that", "was", "is"],
        ["", "very", "very very"],
        ["late", "today"],
    )
]
SEX = carscope.edits.column("sex", "F", "M")
JOB = carscope.edits.words({"nurse": "pilot"})


@dataclass
class Kind:
    model: object
    inputs: object
    edit: carscope.Concept
    scores: Callable  # of a batch, in the form of the inputs
    classes: list
    options: dict = field(default_factory=dict)
    predict: Callable | None = None  # the model's own decisions, if it makes any

    def versions(self):
        """The inputs with the concept, and without."""
        for edit in (self.edit.add, self.edit.remove):
            edit = edit or (lambda example: example)
            if isinstance(self.inputs, pd.DataFrame):
                rows = pd.DataFrame([edit(row) for row in self.inputs.to_dict("records")])
                yield rows.astype(self.inputs.dtypes)
            else:
                edited = [edit(example) for example in self.inputs]
                yield edited if isinstance(self.inputs, list) else np.stack(edited)

    def effect(self):
        with torch.no_grad():
            sides = [np.asarray(self.scores(side), dtype=float) for side in self.versions()]
        return (sides[0] - sides[1]).mean(axis=0)


@cache
def people():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": random.integers(18, 80, 300),
            "weekly hours": random.normal(40, 8, 300).round(1),
            "sex": random.choice(["F", "M"], 300),
            "owner": random.choice(["Yes", "No"], 300),
        }
    )
    odds = (table["age"] - 50) / 15 + 2 * (table["sex"] == "M") - (table["owner"] == "No")
    return table, np.where(random.random(300) < expit(odds), "rich", "poor")


def pipeline(last, labels=None):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer(
        (encoder, ["sex", "owner"]), (StandardScaler(), ["age", "weekly hours"])
    )
    return make_pipeline(steps, last).fit(people()[0], people()[1] if labels is None else labels)


def both(chance):
    return np.column_stack([1 - chance, chance])


def on_people(model, scores, classes=("poor", "rich"), table=None, predict=None, **options):
    table, predict = (
        people()[0] if table is None else table,
        predict or getattr(model, "predict", None),
    )
    return Kind(model, table, SEX, scores, [*classes], options, predict)


def boosted():
    model = pipeline(HistGradientBoostingClassifier(max_iter=10))
    return on_people(model, model.predict_proba)


def margins():
    model = pipeline(LinearSVC())
    return on_people(model, lambda rows: both(expit(model.decision_function(rows))))


def regressor():
    model = pipeline(Ridge(), 3.0 * (people()[1] == "rich"))
    kind = on_people(model, lambda rows: model.predict(rows)[:, None], ["output"])
    return replace(kind, predict=None)


def several_labels():
    labels = np.column_stack([people()[1] == "rich", people()[0]["age"] > 50])
    model = pipeline(RandomForestClassifier(5, random_state=0), labels)
    return on_people(model, lambda rows: np.stack(model.predict_proba(rows))[..., 1].T, "01")


def function_of_classes():
    model = pipeline(LogisticRegression())
    return on_people(
        lambda rows: model.predict(rows),
        lambda rows: both(1.0 * (model.predict(rows) == "rich")),
        predict=model.predict,
        labels=people()[1],
    )


def categorical():
    return people()[0].astype({"sex": "category", "owner": "category"}), people()[1] == "rich"


def xgboost_classifier():
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=10, enable_categorical=True).fit(*categorical())
    return on_people(model, model.predict_proba, "01", categorical()[0])


def xgboost_booster():
    kind = xgboost_classifier()
    kind.model = kind.model.get_booster()
    return kind


def lightgbm_classifier():
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(categorical()[0], people()[1])
    table = categorical()[0]
    # In another order, which LightGBM itself would read by position.
    return on_people(
        model,
        lambda rows: model.predict_proba(rows[[*table]]),
        table=table.iloc[:, ::-1],
        predict=lambda rows: model.predict(rows[[*table]]),
    )


def lightgbm_booster():
    kind = lightgbm_classifier()
    booster, predict = kind.model.booster_, kind.predict
    return replace(
        kind, model=booster, classes=[*"01"], predict=lambda rows: 1 * (predict(rows) == "rich")
    )


def as_onnx(model, **options):
    from skl2onnx import to_onnx

    table = people()[0].astype({"age": "float32", "weekly hours": "float32"})
    return to_onnx(model, table[:1], options=options or None).SerializeToString()


def onnx_session():
    from onnxruntime import InferenceSession

    model = pipeline(LogisticRegression())
    return on_people(InferenceSession(as_onnx(model)), model.predict_proba, predict=model.predict)


def on_arrays():
    values = np.random.default_rng(0).normal(size=(200, 3))
    model = LogisticRegression().fit(values, 3 + 2 * values.argmax(axis=1))
    return Kind(
        model,
        values,
        carscope.edits.column(0, -1, 1),
        model.predict_proba,
        [*"357"],
        {},
        model.predict,
    )


def on_texts():
    texts = [*TEXTS, *map(JOB.add, TEXTS)]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model.fit(texts, ["pilot" in text for text in texts])
    return Kind(model, TEXTS, JOB, model.predict_proba, ["False", "True"], {}, model.predict)


def pictures(sizes=((16, 16),)):
    random = np.random.default_rng(0)
    return [
        Image.fromarray(random.integers(0, 255, (*sizes[n % len(sizes)], 3), np.uint8))
        for n in range(24)
    ]


def on_images():
    def redness(images):
        return [np.asarray(image)[..., 0].mean() for image in images]

    return Kind(
        redness, pictures(), carscope.edits.tint("red"), lambda x: np.c_[redness(x)], ["output"]
    )


def tokenizer(side="right", template=None):
    """One token a word, and none for padding."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: n for n, word in enumerate(["</s>", "?", "user", "reply", *WORDS])}
    inner = Tokenizer(models.WordLevel(vocabulary, "?"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=inner,
        eos_token="</s>",
        unk_token="?",
        padding_side=side,
        chat_template=template,
    )


def untrained(name, **settings):
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings)).eval()


def gpt2():
    sizes = {"n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 16, "initializer_range": 0.4}
    return untrained("GPT2LMHeadModel", vocab_size=16, bos_token_id=0, eos_token_id=0, **sizes)


SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
SMALL |= {"vocab_size": 16, "initializer_range": 0.4}


def continuations(model, encode, choices, texts):
    """Each text with each choice, whole and alone: (texts, choices) of log-probabilities."""
    found = []
    for text, choice in product(texts, choices):
        prompt, answer = encode(text), encode(choice)
        if model.config.is_encoder_decoder:
            logits = model(torch.tensor([prompt]), labels=torch.tensor([answer])).logits[0]
        else:
            logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        found.append(logits.log_softmax(dim=1)[range(len(answer)), answer].sum().item())
    return np.reshape(found, (len(texts), -1))


def language(model, words, choices=(" he", " she was", " she is very"), form="{}"):
    def scores(texts):
        return softmax(continuations(model, words.encode, choices, [*map(form.format, texts)]), 1)

    options = {"preprocess": words, "choices": choices}
    names = np.array([choice.strip() for choice in choices])
    return Kind(model, TEXTS, JOB, scores, [*names], options, lambda x: names[scores(x).argmax(1)])


def chat():
    template = "user {{ messages[0].content }}{% if add_generation_prompt %} reply{% endif %}"
    return language(
        untrained("LlamaForCausalLM", **SMALL), tokenizer("left", template), form="user {} reply"
    )


def sequence_to_sequence():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    model = untrained(
        "T5ForConditionalGeneration", vocab_size=16, decoder_start_token_id=0, **sizes
    )
    return language(model, tokenizer())


def tagger():
    names = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC"]))
    model, words = untrained("BertForTokenClassification", id2label=names, **SMALL), tokenizer()

    def scores(texts):
        each = [model(torch.tensor([words.encode(text)])).logits[0].softmax(1) for text in texts]
        return [[(own[:, 1] + own[:, 2]).max(), own[:, 3].max()] for own in each]

    options = {"preprocess": words, "score": carscope.scores.tokens("PER", "LOC")}
    return Kind(
        model, TEXTS, JOB, scores, ["PER", "LOC"], options, lambda x: np.array(scores(x)) > 0.5
    )


def pixels_of(image):
    return torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255


def segmenter(score=None):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.ReLU(), nn.Conv2d(4, 3, 1)
    )

    def scores(images):
        return [[model(pixels_of(image)).softmax(0)[2].mean()] for image in images]

    options = {"preprocess": pixels_of, "score": score or carscope.scores.pixels(2)}
    return Kind(
        model, pictures(), carscope.edits.tint("red"), scores, ["output" if score else "2"], options
    )


def detector():
    """Its images differ in size, and its processor would pad them."""
    from transformers import DetrImageProcessor, ResNetConfig

    backbone = ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], out_indices=[1])
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5}
    sizes |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "init_std": 0.3}
    model = untrained(
        "DetrForObjectDetection", backbone_config=backbone, id2label={0: "cat", 1: "dog"}, **sizes
    )
    processor = DetrImageProcessor(size={"shortest_edge": 16, "longest_edge": 40})

    def scores(images):
        each = [model(**processor(image, return_tensors="pt")).logits[0] for image in images]
        return [[own.softmax(1)[:, 1].sum()] for own in each]

    options = {"preprocess": processor, "score": carscope.scores.detections("dog", count=True)}
    images = pictures([(16, 16), (16, 24), (30, 16)])
    return Kind(model, images, carscope.edits.tint("red"), scores, ["dog"], options)


def listener():
    """Its clips differ in length, and its convolutions would read any padding."""
    from transformers import Wav2Vec2FeatureExtractor

    sizes = {"conv_dim": [8, 8], "conv_stride": [5, 4], "conv_kernel": [10, 4]}
    sizes |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    model = untrained("Wav2Vec2ForSequenceClassification", **SMALL, **sizes)
    processor = Wav2Vec2FeatureExtractor()

    def scores(clips):
        each = [processor(clip, sampling_rate=16_000, return_tensors="pt") for clip in clips]
        return [model(**own).logits[0].softmax(0) for own in each]

    clips = [np.sin(np.arange(400 + 20 * n) / (2 + n), dtype=np.float32) / 2 for n in range(24)]
    kind = Kind(model, clips, carscope.edits.noise(1.0), scores, [*"01"], {"preprocess": processor})
    return replace(kind, predict=lambda clips: np.argmax(scores(clips), axis=1))


PREDICTORS = {
    build.__name__: build
    for build in (
        *(boosted, margins, regressor, several_labels, function_of_classes, onnx_session),
        *(xgboost_classifier, xgboost_booster, lightgbm_classifier, lightgbm_booster),
        *(on_arrays, on_texts, on_images),
    )
}
NETWORKS = {
    "causal": lambda: language(gpt2(), tokenizer()),
    "causal_padded_left": lambda: language(gpt2(), tokenizer("left"), [" he", " she"]),
    "own_score": partial(segmenter, lambda logits: logits.softmax(1)[:, 2].mean(dim=(1, 2))),
} | {
    build.__name__: build
    for build in (chat, sequence_to_sequence, tagger, segmenter, detector, listener)
}
