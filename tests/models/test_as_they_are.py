"""Models and examples in the forms that other libraries give them, against plain loops."""

import os
import sys
import traceback

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import carscope
from carscope import CarscopeError, edits
from carscope.models.kinds import as_model
from carscope.models.settings import ModelSettings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 2, 300)
TABLE = pd.DataFrame(
    {"a": RANDOM.normal(size=300) + Y, "flag": np.where(RANDOM.random(300) < 0.85, Y, 1 - Y)}
)
WORDS = [f"w{n}" for n in range(30)]
FIRSTS, SECONDS = (
    [" ".join(RANDOM.choice(WORDS, RANDOM.integers(4, 9))) for _ in range(60)] for _ in range(2)
)


def audited(model, inputs, edit, labels=None, **options):
    options = {"studies": ["verdicts"], **options}
    return carscope.audit(model, inputs, labels, concepts={"edit": edit}, **options)


def effect(*arguments, **options):
    return audited(*arguments, **options).tables["effects"]["effect"].iloc[-1]


def flag_effect(predict):
    return np.mean(predict(TABLE.assign(flag=1)) - predict(TABLE.assign(flag=0)))


@pytest.fixture(scope="module")
def bert():
    from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[SEP]", "never", *WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing("$A", "$A [SEP] $B:1", [("[SEP]", 2)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", model_max_length=32
    )
    sizes = dict.fromkeys(["hidden_size", "intermediate_size"], 16) | {"num_attention_heads": 2}
    config = BertConfig(
        vocab_size=34,
        num_hidden_layers=1,
        initializer_range=0.5,
        id2label={0: "bad", 1: "good"},
        **sizes,
    )
    torch.manual_seed(0)
    model = BertForSequenceClassification(config).eval()

    def good(*texts):
        with torch.no_grad():
            batch = tokenizer(*texts, padding=True, return_tensors="pt")
            return model(**batch).logits.softmax(1)[:, 1].numpy()

    return model, tokenizer, good


def never(texts):
    return [f"{text} never" for text in texts]


def test_a_pipeline_gives_its_own_scores_and_has_layers(bert):
    from transformers import pipeline

    pipe = pipeline("text-classification", bert[0], tokenizer=bert[1], device="cpu")

    def good(texts):
        return np.array(
            [a["score"] for row in pipe(texts, top_k=2) for a in row if a["label"] == "good"]
        )

    result = audited(pipe, FIRSTS, edits.insert("never"), studies=["verdicts", "accuracy"])
    wanted = np.mean(good(never(FIRSTS)) - good(FIRSTS))
    assert result.tables["effects"].set_index("label")["effect"]["good"] == pytest.approx(
        wanted, abs=1e-5
    )
    assert result.concepts["layer"].str.startswith("bert").all()


def test_a_pipeline_that_squashes_otherwise_is_refused_until_its_task_is_said(bert):
    from transformers import pipeline

    pipe = pipeline(
        "text-classification", bert[0], tokenizer=bert[1], device="cpu", function_to_apply="sigmoid"
    )
    with pytest.raises(CarscopeError, match="Set task"):
        audited(pipe, FIRSTS, edits.insert("never"))
    assert (
        audited(pipe, FIRSTS, edits.insert("never"), task="multilabel").manifest["model"]["task"]
        == "multilabel"
    )


def test_a_pipeline_of_images_gives_its_own_scores_and_lists_its_layers():
    import transformers

    config = transformers.ViTConfig(
        image_size=8,
        patch_size=4,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        initializer_range=0.5,
    )
    pipe = transformers.pipeline(
        "image-classification",
        transformers.ViTForImageClassification(config).eval(),
        image_processor=transformers.ViTImageProcessor(size={"height": 8, "width": 8}),
        device="cpu",
    )
    images, tint = [Image.new("RGB", (9, 9), (8 * n, 9, 0)) for n in range(30)], edits.tint("blue")

    def second(some):
        return np.array([a["score"] for row in pipe(some) for a in row if a["label"] == "LABEL_1"])

    wanted = np.mean(second([*map(tint.add, images)]) - second(images))
    assert effect(pipe, images, tint) == pytest.approx(wanted, abs=1e-5)
    assert "classifier" in carscope.layers(pipe, images)["layer"].tolist()


@pytest.mark.parametrize("form", ["dataset", "column"])
def test_a_hugging_face_dataset_of_texts(bert, form):
    from datasets import ClassLabel, Dataset

    model, tokenizer, good = bert
    # The dataset numbers its classes in the other order.
    data = Dataset.from_dict({"text": FIRSTS, "label": (good(FIRSTS) < 0.5).astype(int).tolist()})
    data = data.cast_column("label", ClassLabel(names=["good", "bad"]))
    result = audited(
        model,
        data if form == "dataset" else data["text"],
        edits.insert("never"),
        preprocess=tokenizer,
    )
    wanted = np.mean(good(never(FIRSTS)) - good(FIRSTS))
    assert result.tables["effects"]["effect"].iloc[-1] == pytest.approx(wanted, abs=1e-5)
    assert result.metrics.get("model/accuracy") == (1 if form == "dataset" else None)


def test_a_tokenised_dataset_is_padded_and_its_other_columns_are_left_out(bert):
    from datasets import Dataset

    model, tokenizer, good = bert
    data = Dataset.from_dict({"text": FIRSTS, "label": (good(FIRSTS) > 0.5).astype(int).tolist()})
    data = data.map(lambda rows: tokenizer(rows["text"]), batched=True)
    odd = np.arange(60) % 2 == 1
    assert audited(model, data, odd, preprocess=tokenizer).metrics["model/accuracy"] == 1
    with pytest.raises(CarscopeError, match="Pass their tokenizer"):
        audited(model, data, odd)


def test_a_hugging_face_dataset_of_columns_is_a_table():
    from datasets import Dataset

    model = LogisticRegression().fit(TABLE, Y)
    result = audited(model, Dataset.from_pandas(TABLE.assign(label=Y)), edits.column("flag", 0, 1))
    wanted = flag_effect(lambda rows: model.predict_proba(rows)[:, 1])
    assert result.tables["effects"]["effect"].iloc[-1] == pytest.approx(wanted)
    assert result.metrics["model/accuracy"] == pytest.approx(model.score(TABLE, Y))


@pytest.mark.parametrize("form", ["tuples", "columns", "labelled", "dataset"])
def test_pairs_of_texts_with_a_plain_tokenizer(bert, form):
    from datasets import Dataset

    model, tokenizer, good = bert
    labels = (good(FIRSTS, SECONDS) > 0.5).astype(int).tolist()
    table = pd.DataFrame({"premise": FIRSTS, "hypothesis": SECONDS})
    inputs, column = {
        "tuples": ([*zip(FIRSTS, SECONDS, strict=True)], 1),
        "columns": (table, "hypothesis"),
        "labelled": ([*zip(FIRSTS, SECONDS, labels, strict=True)], 1),
        "dataset": (Dataset.from_pandas(table.assign(label=labels)), 1),
    }[form]
    given = labels if form in ("tuples", "columns") else None
    result = audited(
        model, inputs, edits.insert("never", column=column), given, preprocess=tokenizer
    )
    wanted = np.mean(good(FIRSTS, never(SECONDS)) - good(FIRSTS, SECONDS))
    assert result.tables["effects"]["effect"].iloc[-1] == pytest.approx(wanted, abs=1e-5)
    assert result.metrics["model/accuracy"] == 1


def test_a_text_and_its_class_are_no_pair_and_an_id_is_no_second_text(bert):
    model, tokenizer, good = bert
    items = [*zip(FIRSTS, np.where(good(FIRSTS) > 0.5, "good", "bad").tolist(), strict=True)]
    result = audited(model, items, edits.insert("never"), preprocess=tokenizer)
    assert result.metrics["model/accuracy"] == 1
    records = [{"id": f"r{n}", "text": text, "label": 0} for n, text in enumerate(FIRSTS)]
    with pytest.raises(CarscopeError, match="Keep just those"):
        audited(model, records, edits.insert("never"), preprocess=tokenizer)


def test_a_scan_finds_a_word_in_the_second_text_of_a_pair():
    random = np.random.default_rng(1)
    pairs = [
        (
            " ".join(random.choice(WORDS, 6)),
            " ".join(random.choice(WORDS, 6)) + " never" * (n % 3 == 0),
        )
        for n in range(300)
    ]
    scan = carscope.scan(lambda batch: [0.9 if "never" in b else 0.2 for _, b in batch], pairs)
    words = scan.findings.query("kind == 'text'")
    assert words[["subject", "status"]].values.tolist() == [["never", "confirmed"]]
    assert words["effect"].item() == pytest.approx(0.7)
    assert scan.concept("never").add(("w1", "w2")) == ("w1", "w2 never")


def test_polars_tables_reach_the_model_as_polars_and_its_series_are_labels_and_masks():
    import polars as pl

    table = pl.from_pandas(TABLE).with_columns(pl.col("flag").cast(pl.Int8))
    fitted, schemas = LogisticRegression().fit(table, Y), set()

    def model(rows):
        schemas.add(str(rows.schema))
        return fitted.predict_proba(rows.select("a", "flag"))

    wanted = flag_effect(lambda rows: fitted.predict_proba(rows)[:, 1])
    for either in (model, fitted):
        assert effect(either, table, edits.column("flag", 0, 1), pl.Series(Y)) == pytest.approx(
            wanted
        )
    assert schemas == {str(table.schema)}
    assert effect(
        fitted, table, table["flag"] == 1, pl.Series(Y), groups=pl.Series(range(300))
    ) == effect(fitted, TABLE, TABLE["flag"] == 1, Y)
    scan = carscope.scan(fitted, table, pl.Series(Y), metadata=pl.DataFrame({"n": range(300)}))
    assert "flag" in scan.findings.query("status == 'confirmed'")["subject"].tolist()
    fixed = carscope.repair(fitted, table, Y, concepts={"flag": edits.column("flag")})
    on, off = (
        fixed.model.predict_proba(table.with_columns(flag=pl.lit(v, pl.Int8))) for v in (1, 0)
    )
    assert on == pytest.approx(off)


def test_a_polars_series_of_texts():
    import polars as pl

    def model(batch):
        return [0.9 if "never" in text else 0.2 for text in batch]

    assert effect(model, pl.Series(FIRSTS), edits.insert("never")) == pytest.approx(0.7)


def test_a_sparse_matrix_stays_sparse_for_an_estimator_and_is_dense_for_a_module():
    counts = CountVectorizer().fit_transform(FIRSTS).astype(float)
    fitted, layer = LogisticRegression().fit(counts, Y[:60]), nn.Linear(30, 2)

    def model(rows):
        assert sparse.issparse(rows)
        return fitted.predict_proba(rows)

    def at(value):
        return np.column_stack([np.full(60, value), counts.toarray()[:, 1:]])

    wanted = np.mean(fitted.predict_proba(at(3)) - fitted.predict_proba(at(0)), axis=0)[1]
    assert effect(model, counts, edits.column(0, 0, 3)) == pytest.approx(wanted)
    on, off = (layer(torch.tensor(at(v)).float()).softmax(1)[:, 1].mean().item() for v in (3, 0))
    assert effect(layer, counts, edits.column(0, 0, 3)) == pytest.approx(on - off, abs=1e-6)


def test_catboost_gets_its_own_columns_and_may_be_a_regressor():
    from catboost import CatBoostClassifier, CatBoostRegressor

    settings = {"iterations": 10, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    classifier = CatBoostClassifier(**settings).fit(TABLE, Y)
    regressor = CatBoostRegressor(**settings).fit(TABLE, price := 50 * TABLE["flag"] + TABLE["a"])
    wider, edit = TABLE.assign(row=range(300))[["row", "flag", "a"]], edits.column("flag", 0, 1)
    wanted = flag_effect(lambda rows: classifier.predict_proba(rows)[:, 1])
    assert effect(classifier, wider, edit, Y) == pytest.approx(wanted)
    assert effect(regressor, wider, edit, price) == pytest.approx(flag_effect(regressor.predict))


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    os.environ |= {"KERAS_BACKEND": "torch", "KERAS_HOME": str(tmp_path_factory.mktemp("keras"))}
    import keras

    keras.utils.set_random_seed(0)
    return keras


def test_keras_gives_its_own_predictions_and_its_layers_but_is_not_repaired(keras):
    layers = [keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((2,)), *layers, keras.layers.Dense(1, "sigmoid")])
    rows, edit = TABLE.to_numpy(np.float32), edits.column(1, 0, 1)
    result = audited(model, rows, edit, Y, studies=None)
    wanted = flag_effect(lambda table: model.predict(table.to_numpy(np.float32), verbose=0))
    assert result.tables["effects"]["effect"].iloc[-1] == pytest.approx(wanted, abs=1e-6)
    assert "failed" not in result.manifest
    assert {*result.concepts["layer"]} == {"hidden"}
    assert "hidden" in carscope.layers(model, rows)["layer"].tolist()
    with pytest.raises(CarscopeError, match="cannot be refitted"):
        carscope.repair(model, rows, Y, concepts={"flag": edit})


def test_keras_has_its_channels_last(keras):
    layers = [keras.layers.Conv2D(5, 3, name="conv"), keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    images = np.random.default_rng(0).random((40, 8, 8, 3), np.float32)
    result = audited(
        model, images, np.arange(40) < 20, studies=["accuracy"], layers="conv", pooling="mean"
    )
    wanted = layers[0](images).detach().numpy().mean(axis=(1, 2))
    fitted = result.probe("conv", "edit").examples_
    assert np.sort(fitted, axis=0) == pytest.approx(np.sort(wanted, axis=0), abs=1e-5)


class Plain(nn.Linear):
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize("form", ["tuple", "dict"])
def test_items_may_hold_more_than_the_model_takes(form):
    torch.manual_seed(0)
    model, x = Plain(2, 2), torch.tensor(TABLE.to_numpy(np.float32))
    y, place = model(x).argmax(1), x[:, 1].long()
    items = TensorDataset(x, y, 2 * y + place, place)
    if form == "dict":
        items = [{"image": row, "label": label, "place": at} for row, label, _, at in items]
    result = audited(model, DataLoader(items, 32), edits.column(1, 0, 1))
    with torch.no_grad():
        wanted = flag_effect(
            lambda rows: model(torch.tensor(rows.to_numpy(np.float32))).softmax(1)[:, 1].numpy()
        )
    assert result.tables["effects"]["effect"].iloc[-1] == pytest.approx(wanted, abs=1e-6)
    assert result.metrics["model/accuracy"] == 1


@pytest.mark.parametrize("form", [list, set, "names"])
def test_labels_may_list_each_examples_classes(form):
    matrix = np.c_[Y, TABLE["a"] > 1, np.arange(300) % 3 == 0].astype(int)
    model, edit = (
        OneVsRestClassifier(LogisticRegression()).fit(TABLE, matrix),
        edits.column("flag", 0, 1),
    )
    names = np.array(["x", "y", "z"])
    lists = [
        names[row == 1].tolist() if form == "names" else form(np.flatnonzero(row).tolist())
        for row in matrix
    ]
    result = audited(model, TABLE, edit, lists, classes=names if form == "names" else None)
    assert result.metrics["model/accuracy"] == pytest.approx(
        (model.predict(TABLE) == matrix).mean()
    )


def test_an_audited_image_passes_at_most_twelve_of_our_frames():
    depths = []

    class Counting(nn.Linear):
        def forward(self, images):
            modules = [
                frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe())
            ]
            if len(images) > 32:  # trial passes take fewer
                depths.append(sum(name.startswith("carscope.") for name in modules))
            return super().forward(images.mean(dim=(1, 2)))

    images = [Image.new("RGB", (8, 8), (n, 0, 0)) for n in range(40)]
    audited(
        Counting(3, 2),
        images,
        edits.tint("blue"),
        preprocess=lambda i: torch.tensor(np.array(i)) / 9,
    )
    assert 0 < max(depths) <= 12


def read_for(model, inputs, preprocess=None, **about):
    return as_model(model, preprocess, ModelSettings()).examples(inputs, **about)


def test_a_collating_function_may_take_the_label_first():
    items = [(n % 2, torch.tensor([n, 1.0])) for n in range(20)]

    def collate(some):
        return torch.stack([x for _, x in some]), torch.tensor([y for y, _ in some])

    examples = read_for(Plain(2, 2), DataLoader(items, 4, collate_fn=collate))
    assert examples.batch(np.array([3, 8])).args[0].tolist() == [[3, 1], [8, 1]]
    assert [examples.label(3), examples.label(8)] == [1, 0]


@pytest.mark.parametrize("form", ["tensors", "columns", "table"])
def test_items_may_list_their_classes(form):
    from datasets import Dataset

    model, x = Plain(2, 3), torch.tensor(TABLE.to_numpy(np.float32))
    matrix = np.c_[Y, TABLE["a"] > 1, np.arange(300) % 3 == 0].astype(int)
    matrix[0] = 0, 0, 1
    lists = [np.flatnonzero(row).tolist() for row in matrix]
    inputs = [*zip(x, matrix.tolist() if form == "columns" else lists, strict=True)]
    inputs = Dataset.from_pandas(TABLE.assign(labels=lists)) if form == "table" else inputs
    result = audited(model, inputs, np.arange(300) < 150, task="multilabel")
    wanted = ((model(x) > 0).numpy() == matrix).mean()
    assert result.metrics["model/accuracy"] == pytest.approx(wanted)


def test_a_users_own_package_may_be_called_datasets():
    kind = type("Birds", (TensorDataset,), {"__module__": "datasets.birds"})
    assert read_for(Plain(2, 2), kind(torch.ones(3, 2), torch.arange(3))).label(2) == 2


def test_a_hugging_face_dataset_keeps_its_transform_and_its_choice_of_columns():
    from datasets import Dataset

    data = Dataset.from_dict({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    doubled = data.with_transform(lambda rows: {"a": [2 * a for a in rows["a"]]})
    assert read_for(len, doubled).as_table().to_dict("list") == {"a": [2, 4]}
    assert [*read_for(len, data.with_format(None, columns=["b"])).as_table()] == ["b"]


def test_a_tokenised_dataset_keeps_what_else_the_model_takes(bert):
    from datasets import Dataset

    columns = {"position_ids": [[3, 4], [5, 6]], "input_ids": [[5, 6], [7, 8]], "n": [0, 1]}
    examples = read_for(bert[0], Dataset.from_dict(columns | {"labels": [[1], [0, 1]]}))
    assert [*examples.batch(np.arange(2)).kwargs] == ["position_ids", "input_ids"]
    assert examples.label(1).tolist() == [0, 1]


def test_labels_are_not_read_as_second_texts(bert):
    model, tokenizer, _ = bert
    names = np.where(Y[:60], "spam", "not spam").tolist()
    for labels in (None, Y[:60]):
        items = read_for(model, [*zip(FIRSTS, names, strict=True)], tokenizer, labels=labels)
        assert items.read(0) == FIRSTS[0]
    pairs = [*zip(FIRSTS, SECONDS, strict=True)]
    assert read_for(model, pairs, tokenizer, labels=np.eye(2)[Y[:60]]).read(0) == pairs[0]
    with pytest.raises(CarscopeError, match="'kind' seems to hold ids or labels"):
        read_for(model, pd.DataFrame({"text": FIRSTS, "kind": names}), tokenizer)


def test_polars_keeps_nan_and_null_apart():
    import polars as pl

    table = pl.DataFrame({"nan": [1.0, np.nan], "null": [None, 2.0]})
    rows = read_for(len, table)
    assert rows.as_given(rows.select(np.arange(2))).equals(table)


def test_the_digest_of_a_keras_model_covers_weights_outside_its_layers(keras):
    model = keras.Model()
    scale = model.add_weight(shape=(1,), initializer="ones")
    before = as_model(model, None, ModelSettings()).weights_digest()
    scale.assign([2.0])
    assert as_model(model, None, ModelSettings()).weights_digest() != before
