"""The model, and not carscope, says what its inputs and outputs mean."""

import deciders
import kinds
import numpy as np
import pandas as pd
import pytest
import torch
from audits import audit, mlp, rows
from kinds import JOB, SEX, TEXTS, people
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from torch.utils.data import TensorDataset

import carscope
from carscope import CarscopeError
from carscope.estimators import Blind
from carscope.models.kinds import as_model
from carscope.models.settings import ModelSettings
from carscope.models.signatures import Signed
from carscope.outputs.kinds import CLASSIFICATION
from carscope.tracking.pyfunc import load_pyfunc, signed

X = rows(80, 4)


def verdicts(model, inputs, labels=None, edit=SEX, **options):
    return audit(model, inputs, labels, concepts={"c": edit}, studies=["verdicts"], **options)


def effect(result):
    return result.tables["effects"]["effect"].to_numpy()


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("fixed_threshold", "predicts 'rich' from a probability of 0.8."),
        ("threshold_on_margins", "predicts 'rich' from a score of 0.5."),
        ("three_pairs", "decision_function does not give the decisions of its predict"),
    ],
)
def test_an_unusual_way_to_decide_is_said(name, note):
    kind = deciders.DECIDERS[name]()
    assert any(note in each for each in verdicts(kind.model, kind.inputs).notes)


def test_a_threshold_leaves_the_probabilities_alone_and_enters_the_keys():
    kind = deciders.DECIDERS["fixed_threshold"]()
    kind.scores = kind.model.predict_proba
    assert effect(verdicts(kind.model, kind.inputs)) == pytest.approx(kind.effect())
    assert len({repr(CLASSIFICATION.with_cuts(cuts)) for cuts in ([], [0.1], [0.2])}) == 3


def test_a_network_that_decides_against_its_scores_is_refused():
    class Contrary(torch.nn.Linear):
        def predict(self, values):
            return self(values).argmin(dim=1)

    with pytest.raises(CarscopeError, match=r"differ .* on 80 of 80 examples, such as inputs\[0\]"):
        audit(Contrary(4, 3), X, studies=["verdicts"])


@pytest.mark.parametrize("name", ["onnx_tensor", "wrapper", "text_classifier", "onnx_session"])
def test_classes_that_contradict_the_models_are_refused(name):
    kind = (deciders.DECIDERS | kinds.PREDICTORS)[name]()
    swapped = [name.upper() for name in kind.classes[::-1]]
    with pytest.raises(CarscopeError, match="in that order"):
        verdicts(kind.model, kind.inputs, edit=kind.edit, classes=swapped, **kind.options)


def test_names_that_differ_only_in_case_are_no_reordering():
    own = ["Cardigan, a corgi", "cardigan"]
    model = as_model(
        mlp(2), None, ModelSettings(classes=["Cardigan", "cardigan"], stated_classes=own)
    )
    assert model.classes(2) == ["Cardigan", "cardigan"]


def test_columns_of_labels_are_matched_by_name():
    model, names = mlp(), ["cough", "fever", "rash"]
    labels = pd.DataFrame(model(X).detach().numpy() > 0, columns=names)
    result = audit(model, X, labels[["rash", "cough", "fever"]], classes=names, task="multilabel")
    assert result.metrics["model/accuracy"] == 1
    with pytest.raises(CarscopeError, match="which is which"):
        audit(model, X, labels.set_axis(["fever", "itch", "rash"], axis=1), classes=names)


@pytest.mark.parametrize("folders", [["ant", "cow"], ["cow", "bee", "ant"]])
def test_a_datasets_numbers_stand_for_its_own_classes(folders):
    model, names = torch.nn.Linear(4, 3, bias=False), np.array(["ant", "bee", "cow"])
    model.weight.data = torch.eye(3, 4)
    numbers = torch.arange(80) % len(folders)
    dataset = TensorDataset(
        X
        + 20
        * torch.tensor(np.c_[np.array(folders)[numbers][:, None] == names, np.zeros(80)]).float(),
        numbers,
    )
    dataset.classes = folders
    assert audit(model, dataset, classes=names, studies=["verdicts"]).metrics["model/accuracy"] == 1
    if len(folders) < 3:
        with pytest.raises(CarscopeError, match="'ant' and 'cow', and the model has 3 classes"):
            audit(model, dataset)


def test_a_signature_gives_the_order_and_types_of_the_columns(tmp_path):
    import mlflow.sklearn
    from mlflow.models import infer_signature

    table = people()[0][["age", "weekly hours"]].astype({"age": "int32", "weekly hours": "float32"})
    model = LogisticRegression().fit(table.to_numpy(), people()[1])
    mlflow.sklearn.save_model(
        model,
        tmp_path / "m",
        signature=infer_signature(table),
        pyfunc_predict_fn="predict_proba",
        pip_requirements=[],
    )
    old, young = (model.predict_proba(table.assign(age=age).to_numpy()) for age in (60, 30))
    for unwrap in (True, False):
        loaded = signed(load_pyfunc(tmp_path / "m", unwrap=unwrap), tmp_path / "m")
        result = verdicts(
            loaded, people()[0].iloc[:, ::-1], edit=carscope.edits.column("age", 30, 60)
        )
        assert effect(result) == pytest.approx((old - young).mean(axis=0), abs=1e-5)


def boosted_trees(library):
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    table = people()[0].assign(
        ward=lambda t: 100 + t["age"] // 20 * 10, size=lambda t: deciders.bands(3)
    )
    ordered = pd.CategoricalDtype([*"yxw"], ordered=True)
    typed = table.astype(
        {"sex": "category", "owner": "category", "ward": "category", "size": ordered}
    )
    model = {
        "lightgbm": LGBMClassifier(n_estimators=10, verbose=-1),
        "xgboost": XGBClassifier(n_estimators=10, enable_categorical=True),
    }[library]
    return model.fit(typed, people()[1] == "rich"), table, typed


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosted_trees_get_their_categories_from_plain_columns(library):
    model, table, typed = boosted_trees(library)
    kept = table["ward"] > 100  # so that the codes of the categories in sight are not the model's
    expected = kinds.on_people(model, model.predict_proba, table=typed[kept]).effect()
    assert effect(verdicts(model, table[kept])) == pytest.approx(expected, abs=1e-6)
    stated = Signed(model, dict.fromkeys(table, "") | {"sex": "object"})  # as MLflow has categories
    assert effect(verdicts(stated, typed[kept])) == pytest.approx(expected, abs=1e-6)


def test_a_pipeline_gets_categories_only_where_it_does_not_make_them():
    from lightgbm import LGBMClassifier

    def banded(table):
        return table.assign(age=pd.cut(table["age"], [0, 40, 99], labels=["young", "old"]))

    typed, labels = kinds.categorical()
    trees = LGBMClassifier(n_estimators=5, verbose=-1)
    model = make_pipeline(FunctionTransformer(banded), trees).fit(typed, labels)
    result = verdicts(model, people()[0])
    expected = kinds.on_people(model, model.predict_proba, table=typed).effect()
    assert effect(result) == pytest.approx(expected)
    assert not [note for note in result.notes if "not fitted on" in note]


def imputed():
    encoder = make_pipeline(
        SimpleImputer(strategy="constant", missing_values="", fill_value="none"),
        OneHotEncoder(handle_unknown="ignore"),
    )
    steps = make_column_transformer((encoder, ["sex", "owner"]), remainder="passthrough")
    return make_pipeline(steps, LogisticRegression(max_iter=500))


def fitted(model):
    return model.fit(*people())


def in_a_closure():
    model = kinds.boosted().model
    return lambda table: model.predict_proba(table)


def network_and_encoder():
    encoder = kinds.boosted().model[0]
    return torch.nn.Linear(6, 2), encoder.transform


ENCODING = {
    "after_an_imputer": lambda: fitted(imputed()),
    "after_a_function": lambda: fitted(make_pipeline(FunctionTransformer(), imputed())),
    "in_an_ensemble": lambda: fitted(
        CalibratedClassifierCV(VotingClassifier([("a", imputed())], voting="soft"), cv=2)
    ),
    "inside_the_estimator": lambda: fitted(
        HistGradientBoostingClassifier(max_iter=3, categorical_features=["sex", "owner"])
    ),
    "in_a_closure": in_a_closure,
    "in_preprocess": network_and_encoder,
    "onnx": lambda: InferenceSession(kinds.as_onnx(fitted(imputed()))),
    "lightgbm": lambda: kinds.lightgbm_classifier().model,
    "xgboost": lambda: kinds.xgboost_classifier().model,
}


@pytest.mark.parametrize("name", ENCODING)
def test_one_value_that_the_model_never_saw_is_noted(name):
    model, preprocess = built if isinstance(built := ENCODING[name](), tuple) else (built, None)
    options = {
        "labels": people()[1] == "rich",
        "preprocess": preprocess,
        "params": {"examples": 40},
    }

    def notes(table):
        return [note for note in verdicts(model, table, **options).notes if "not fitted on" in note]

    table = people()[0].copy()
    assert not notes(table)
    table.loc[7, "owner"] = " Yes"
    assert notes(table) == [
        "The model was not fitted on ' Yes' in column 'owner', as in 1 of the 300 rows. It knows "
        "'No' and 'Yes'."
    ]


def test_a_value_that_the_model_fails_on_is_named():
    table = people()[0].replace({"Yes": "yes"})
    with pytest.raises(CarscopeError, match="not fitted on 'yes' in column 'owner'"):
        verdicts(kinds.xgboost_classifier().model, table)


def test_a_value_that_only_an_edit_sets_is_noted():
    notes = verdicts(
        kinds.boosted().model, people()[0], edit=carscope.edits.column("sex", "F", "X")
    ).notes
    assert "The model was not fitted on 'X' in column 'sex'. It knows 'F' and 'M'." in notes


@pytest.mark.parametrize("name", ["after_an_imputer", "onnx", "lightgbm", "xgboost"])
def test_a_model_says_which_columns_are_text(name):
    predictor = as_model(ENCODING[name](), None, ModelSettings())
    assert [*filter(predictor.takes_text, people()[0])] == ["sex", "owner"]


def test_an_edit_of_free_text_is_no_unknown_category():
    table = pd.DataFrame({"review": [f"Order {n % 20} came" for n in range(60)], "n": range(60)})
    edit = carscope.edits.phrase("never", column="review")
    result = verdicts(
        lambda t: np.where(t["review"].str.contains("never"), 0.9, 0.2), table, edit=edit
    )
    assert not [note for note in result.notes if "no row has" in note]


def stored_zeros():
    """The second column tells the class only by whether its zero is stored."""
    from xgboost import XGBClassifier

    random = np.random.default_rng(0)
    stored, flag = random.integers(0, 2, (2, 300))
    labels = np.where(random.random(300) < 0.9, stored & flag, 1)

    def matrix(flags):
        places = np.nonzero(np.c_[flags, stored, np.ones(300)])
        return sparse.csr_array((np.c_[flags, np.zeros(300), np.arange(300)][places], places))

    model = XGBClassifier(n_estimators=10, max_depth=3).fit(matrix(flag), labels)
    return model, matrix, flag, labels


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_matrix_keeps_its_absent_cells_and_stored_zeros(form):
    model, matrix, flag, labels = stored_zeros()
    present, absent = (model.predict_proba(matrix(np.full(300, value))) for value in (1, 0))
    result = verdicts(model, form(matrix(flag)), labels, carscope.edits.column(0, 0, 1))
    assert effect(result) == pytest.approx((present - absent).mean(axis=0), abs=1e-6)
    assert result.metrics["model/accuracy"] == model.score(matrix(flag), labels)
    assert Blind(model, [{0: 1}]).predict_proba(form(matrix(flag))) == pytest.approx(present)


def test_a_sparse_matrix_past_the_limit_is_refused():
    with pytest.raises(CarscopeError, match="Pass up to 190 of its rows"):
        verdicts(kinds.on_arrays().model, sparse.eye_array(1000, 2**20))


def framing(template, **settings):
    from tokenizers.processors import TemplateProcessing

    tokenizer = kinds.tokenizer()
    special = [("user", 2), ("reply", 3)]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        template, special_tokens=special
    )
    for name, value in settings.items():
        setattr(tokenizer, name, value)
    return tokenizer


@pytest.mark.parametrize("template", ["user $A", "user $A reply"])
def test_a_prompt_opens_as_its_tokenizer_writes_it_and_is_left_open(template):
    kind = kinds.language(kinds.gpt2(), kinds.tokenizer(), form="user {}")
    kind.options["preprocess"] = framing(template, bos_token="</s>")
    result = verdicts(kind.model, TEXTS, edit=JOB, **kind.options)
    assert effect(result) == pytest.approx(kind.effect(), abs=1e-5)


def test_a_prompt_for_a_decoder_is_never_cut():
    kind = kinds.sequence_to_sequence()
    kind.options["preprocess"].model_max_length = 2
    result = verdicts(kind.model, TEXTS, edit=JOB, **kind.options)
    assert effect(result) == pytest.approx(kind.effect(), abs=1e-5)
    kind.model.config.max_position_embeddings = 4
    with pytest.raises(CarscopeError, match="room for 4"):
        verdicts(kind.model, TEXTS, edit=JOB, **kind.options)


def test_a_taggers_score_leaves_out_the_tokens_that_frame_a_text():
    kind, tokenizer = kinds.tagger(), framing("user $A reply")

    def scores(texts):
        each = [kind.model(torch.tensor([tokenizer.encode(text)])).logits[0] for text in texts]
        return [[logits.softmax(1)[1:-1, 3].max()] for logits in each]

    kind.scores, score = scores, carscope.scores.tokens("LOC")
    result = verdicts(kind.model, TEXTS, edit=JOB, preprocess=tokenizer, score=score)
    assert effect(result) == pytest.approx(kind.effect(), abs=1e-5)

    tokenizer.pad_token = "</s>"
    pair = [dict(tokenizer(texts, padding=True, return_tensors="pt")) for texts in kind.versions()]
    result = verdicts(kind.model, pair[1], edit=carscope.Concept(*pair, paired=True), score=score)
    assert effect(result) == pytest.approx(kind.effect(), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "stated"),
    [
        ("Bert", {"max_position_embeddings": 5}, {}),
        ("Roberta", {"max_position_embeddings": 6, "pad_token_id": 0}, {}),
        ("Bert", {}, {"model_max_length": 5}),
    ],
)
def test_texts_that_are_cut_are_counted(name, settings, stated):
    model = kinds.untrained(f"{name}ForSequenceClassification", **kinds.SMALL, **settings)
    tokenizer = framing("$A", **stated)

    def scores(texts):
        return [model(torch.tensor([tokenizer.encode(t)[:5]])).logits[0].softmax(0) for t in texts]

    result = verdicts(model, TEXTS, edit=JOB, preprocess=tokenizer)
    count = sum(len(text.split()) > 5 for text in TEXTS)
    assert any(note.startswith(f"In the data, {count} texts are too long") for note in result.notes)
    assert abs(effect(result)).max() > 1e-4
    assert effect(result) == pytest.approx(
        kinds.Kind(model, TEXTS, JOB, scores, []).effect(), abs=1e-5
    )
