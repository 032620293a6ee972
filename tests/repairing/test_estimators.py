"""Repairs of estimators, judged on fresh rows by plain loops and scikit-learn's metrics."""

import subprocess
import sys
from contextlib import nullcontext

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from flagged import FLAG, repair, rows
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from skops import io

import carscope
from carscope import edits
from carscope.errors import InputError
from carscope.estimators import Blind

pytestmark = pytest.mark.filterwarnings("ignore:The original model seems", "ignore:In the data")


def method(fixed):
    return fixed.tables["repair"]["method"].item()


def spread(model, table, settings):
    return np.ptp([model.predict_proba(table.assign(**own))[:, 1].mean() for own in settings])


def flag_effect(model):
    return spread(model, rows(2000, 9)[0], [{"flag": 0}, {"flag": 1}])


def encoded(last, **options):
    columns = make_column_transformer((OneHotEncoder(**options), ["site"]), remainder="passthrough")
    return make_pipeline(columns, last)


def sites(count, seed):
    x, y = rows(count, seed, 0.93)
    site = 3 * x.pop("flag") + np.random.default_rng(seed).integers(3, size=count)
    return x.assign(site=np.array([*"ABCDEF"])[site]), y


@pytest.mark.parametrize("given", ["column", "function", "mask"])
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        HistGradientBoostingClassifier(max_iter=30, max_depth=2),
        KNeighborsClassifier(40),
    ],
    ids=["pipeline", "trees", "no weights"],
)
@pytest.mark.filterwarnings("ignore:The repair")
def test_a_clone_is_refitted_and_the_original_is_left_alone(estimator, given):
    x, y = rows(1000, 1, 0.8)
    before = flag_effect(estimator.fit(x, y))
    by_function = carscope.Concept(add=FLAG.add, remove=FLAG.remove)
    fixed = repair(
        estimator, x, y, {"column": FLAG, "function": by_function}.get(given, x["flag"] == 1)
    )
    assert flag_effect(estimator) == before > 0.2
    assert type(fixed.model) is type(estimator)
    assert flag_effect(fixed.model) < (0.03 if given == "function" else 1e-9)
    assert fixed.outcome == "removed" or (given == "mask" and fixed.outcome == "reduced")


@pytest.mark.parametrize("form", ["category", "two of its values", "one-hot", "leak"])
def test_the_whole_column_goes(form):
    trained, given, (fresh, _) = sites(2000, 0), sites(600, 1), sites(1000, 2)
    model, settings = encoded(LogisticRegression()), [{"site": site} for site in "ABCDEF"]
    concept = (
        edits.column("site", "A", "D") if form == "two of its values" else edits.column("site")
    )

    def shaped(table):
        if form == "leak":
            return table.assign(site=table["site"].map(ord) + table["b"] / 3)
        return pd.get_dummies(table, dtype=int) if form == "one-hot" else table

    if form == "one-hot":
        model, concept = LogisticRegression(), edits.column("site_A", 0, 1)
        settings = [{f"site_{own}": int(own == site) for own in "ABCDEF"} for site in "ABCDEF"]
    elif form == "leak":
        model = HistGradientBoostingClassifier(max_iter=30, max_depth=2)
        settings = [{"site": value} for value in np.linspace(60, 75, 11)]
    model.fit(shaped(trained[0]), trained[1])
    fixed = repair(model, shaped(given[0]), given[1], concept)
    assert fixed.outcome == "removed"
    assert spread(model, shaped(fresh), settings) > 0.5
    assert spread(fixed.model, shaped(fresh), settings) < 1e-9


def test_a_forest_keeps_its_other_classes_beside_a_rare_one():
    centres = np.random.default_rng(9).normal(size=(5, 10)) * 0.9

    def draw(labels, seed):
        random = np.random.default_rng(seed)
        marked = random.random(len(labels)) < np.where(labels == 0, 0.99, 0.01)
        return np.c_[centres[labels] + random.normal(size=(len(labels), 10)), 3 * marked], labels

    x, y = draw(np.arange(3000) % 5, 0)
    model, without = (RandomForestClassifier(30, random_state=0).fit(o, y) for o in (x, x[:, :10]))
    fixed = repair(model, *draw(np.r_[np.arange(992) % 4, [4] * 8], 1), edits.column(10, 0, 3))
    x, y = draw(np.arange(4000) % 4, 2)
    found, wanted = (
        pd.Series(own == y).groupby(y).mean()
        for own in (fixed.model.predict(x), without.predict(x[:, :10]))
    )
    assert fixed.passed
    assert (found > wanted - 0.05).all()


def test_the_original_is_kept_where_it_knows_more_than_a_refit_could(tmp_path):
    def waves(count, seed, agree):
        x, y = rows(count, seed, agree)
        return x.assign(a=x["a"] + 2 * np.sin(6 * x["b"])), y

    x, y = waves(10_000, 0, 0.8)
    model, without = (
        HistGradientBoostingClassifier(max_iter=60, random_state=0).fit(own, y)
        for own in (x, x[["a", "b"]])
    )
    fixed, (fresh, truth) = repair(model, *waves(400, 1, 0.8)), waves(5000, 2, 0.5)
    found = fixed.model.predict_proba(fresh)
    assert (method(fixed), fixed.outcome, flag_effect(fixed.model)) == ("averaged", "removed", 0)
    least = brier_score_loss(truth, without.predict_proba(fresh[["a", "b"]])[:, 1])
    assert brier_score_loss(truth, found[:, 1]) < least + 0.01

    model.fit(*rows(100, 3))
    assert (fixed.model.predict_proba(fresh) == found).all()
    file = fixed.save(tmp_path).with_name("model") / "model.skops"
    loaded = io.load(file, trusted=io.get_untrusted_types(file=file))
    assert isinstance(loaded, Blind)
    assert (loaded.predict_proba(fresh) == found).all()
    with pytest.raises(InputError, match="DataFrame"):
        loaded.predict(fresh.to_numpy())


def test_a_wrapped_model_gives_its_formula():
    x, y = rows(200, 0)
    first, second = LogisticRegression().fit(x, y), LogisticRegression(C=0.01).fit(x, y)
    blind = Blind(first, [{"flag": 0}, {"flag": 1}], [0.25, 0.75], (), (2.0, [0, 1]), (second, 0.3))
    mean = 0.7 * first.decision_function(x.assign(flag=0.75)) + 0.3 * second.decision_function(x)
    assert blind.predict_proba(x)[:, 1] == pytest.approx(expit(2 * mean + 1))


def test_a_date_and_a_word_in_a_column_go_together_and_the_file_loads(tmp_path):
    x, y = rows(800, 0)
    x["note"] = np.where(x.pop("flag"), "seen in Peru", "seen in Chad")
    x["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(800) % 40 + 20 * y, "D")
    steps = (CountVectorizer(), "note"), (OneHotEncoder(), ["day"])
    model = make_pipeline(make_column_transformer(*steps, remainder="passthrough"), LinearSVC())
    concepts = {"day": edits.column("day"), "place": edits.one_of(["Peru", "Chad"], "note")}
    fixed = carscope.repair(model.fit(x, y), x, y, concepts=concepts)
    file = fixed.save(tmp_path).with_name("model") / "model.skops"
    loaded = io.load(file, trusted=io.get_untrusted_types(file=file))
    other = x.assign(day=x["day"][::-1].to_numpy(), note="seen in Peru")
    assert fixed.outcome == "removed"
    assert (loaded.decision_function(x) == loaded.decision_function(other)).all()


def test_serving_a_wrapped_model_imports_no_pytorch():
    program = "import sys, carscope.estimators; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_refit_keeps_constraints_categories_and_inner_folds():
    x, y = rows(900, 0)
    x["shop"] = pd.Categorical(np.arange(900) % 4)
    trees = HistGradientBoostingClassifier(max_iter=20, monotonic_cst={"a": 1}).fit(x, y)
    kept = repair(trees, x, y).model
    assert (kept.monotonic_cst, [*kept.is_categorical_]) == ({"a": 1}, [False] * 3 + [True])

    x, groups = x.drop(columns="shop"), np.arange(900) // 3
    search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [2, None]}, cv=GroupKFold(3))
    search.fit(x, y, groups=groups)
    by_function = carscope.Concept(add=FLAG.add, remove=FLAG.remove)
    for concept, remedy in {FLAG: "dropped", by_function: "randomised"}.items():
        fixed = repair(search, x, y, concept, groups=groups)
        assert (method(fixed), fixed.model.best_params_) == (remedy, {"max_depth": 2})


def test_folds_that_list_rows_are_not_used_for_other_rows():
    (x, y), split = rows(900, 0), [(np.arange(600), np.arange(600, 900))]
    fixed = repair(
        GridSearchCV(LogisticRegression(), {"C": [1]}, cv=split).fit(x, y), *rows(600, 1)
    )
    assert (method(fixed), fixed.outcome) == ("averaged", "removed")
    assert any("cv lists rows" in note for note in fixed.notes)


@pytest.mark.parametrize("library", [xgboost.XGBClassifier, lightgbm.LGBMClassifier])
def test_early_stopping_is_kept_and_its_rows_are_announced(library, capsys):
    (x, y), quiet = rows(900, 0), {"verbose": -1} if library is lightgbm.LGBMClassifier else {}
    last = library(n_estimators=500, early_stopping_rounds=3, max_depth=2, n_jobs=1, **quiet)
    last.fit(x[:600], y[:600], eval_set=[(x[600:], y[600:])])
    fixed = repair(make_pipeline(FunctionTransformer().fit(x), last), x, y)
    assert "holds out an eighth" in capsys.readouterr().err
    assert "dropped" in {*fixed.tables["repair_trials"]["method"]}
    assert (fixed.outcome, flag_effect(fixed.model)) == ("removed", 0)


@pytest.mark.parametrize("library", ["catboost", "catboost, in its constructor", "lightgbm"])
@pytest.mark.filterwarnings("ignore:The folder lacks the model")
def test_categories_that_fit_was_told_of_are_kept(library):
    x, y = rows(500, 0)
    x["shop"], named = np.arange(500) % 5, {"cat_features": ["shop"]}
    if library == "lightgbm":
        model = lightgbm.LGBMClassifier(n_estimators=20, max_depth=2, verbose=-1)
        fixed = repair(model.fit(x, y, categorical_feature=["shop"]), x, y)
        assert fixed.model.booster_.params["categorical_column"] == [3]
        return
    made, told = (named, {}) if "constructor" in library else ({}, named)
    settings = {"iterations": 20, "depth": 3, "verbose": 0, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(**settings, **made).fit(x, y, **told)
    assert repair(model, x, y).model.get_cat_feature_indices() == [3]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.filterwarnings("ignore:The repair")
def test_weights_reach_a_pipelines_last_step(routing):
    x, y = rows(1500, 0, 0.75)
    has, x = x["flag"] == 1, x.assign(flag=x["flag"] + x["b"] / 3)
    with sklearn.config_context(enable_metadata_routing=routing):
        fixed = repair(make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y), x, y, has)
    assert "reweighted" in {*fixed.tables["repair_trials"]["method"]}
    assert flag_effect(fixed.model) < 0.05


def test_a_model_with_no_probabilities_is_refitted():
    x, y = sites(600, 0)
    fixed = repair(encoded(LinearSVC()).fit(x, y), x, y, edits.column("site"))
    first, second = (fixed.model.decision_function(x.assign(site=site)) for site in "AF")
    assert fixed.passed
    assert (first == second).all()


def test_every_row_is_fitted_unless_that_is_said_first(capsys):
    x, y = rows(6000, 0)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
    assert repair(model, x, y).model[0].n_samples_seen_ == 6000
    assert repair(model, x, y, params={"examples": 500}).tables["repair"]["fitted"].item() == 500
    assert "fitted on 500 of the 6,000 examples" in capsys.readouterr().err


@pytest.mark.parametrize("trained_on", ["these", "others", "these and more"])
def test_a_forest_that_has_seen_the_examples_is_noticed(trained_on):
    x, y = rows(2400, 0, 0.7)
    seen = {"these": slice(600), "others": slice(600, None)}.get(trained_on, slice(None))
    model = RandomForestClassifier(20, random_state=0).fit(x[seen], y[seen])
    with pytest.warns() if trained_on != "others" else nullcontext():
        fixed = repair(model, x[:600], y[:600])
    assert any("trained on these" in note for note in fixed.notes) == (trained_on != "others")
    assert method(fixed).split()[0] == ("averaged" if trained_on == "others" else "dropped")
    assert fixed.passed == (trained_on != "these and more")


def test_check_data_shows_harm_that_the_given_rows_cannot():
    x, y = rows(3000, 0)
    narrow, (fresh, truth) = x["b"] > 1, rows(1000, 1)
    x["a"] *= np.where(narrow, 1, -1)
    fresh["a"] *= np.where(fresh["b"] > 1, 1, -1)
    linear = LogisticRegression().fit(x, y)
    assert repair(linear, x[narrow], y[narrow]).passed
    with pytest.warns(UserWarning, match="on the check data"):
        assert repair(linear, x[narrow], y[narrow], check=(fresh, truth)).outcome == "failed"
    fixed = repair(linear, x, y, check=(fresh, truth))
    assert fixed.passed
    both = pd.concat([fresh.assign(flag=0), fresh.assign(flag=1)])
    wanted = brier_score_loss([*truth] * 2, fixed.model.predict_proba(both)[:, 1])
    assert fixed.metrics["repair/check/brier/after"] == pytest.approx(wanted)
    mistakes = {
        "must be": (x,),
        "among the examples": (x, y),
        "in their order": (fresh[["b", "a", "flag"]], truth),
        "'a' has type str": (fresh.astype({"a": "str"}), truth),
    }
    for message, check in mistakes.items():
        with pytest.raises(InputError, match=message):
            repair(linear, x, y, check=check)


def test_a_model_that_cannot_be_loaded_back_is_not_saved(tmp_path):
    x, y = rows(300, 0)
    model = make_pipeline(FunctionTransformer(lambda table: table * 2), LogisticRegression())
    with pytest.warns(UserWarning, match="cannot be saved"):
        fixed = repair(model.fit(x, y), x, y)
    assert flag_effect(fixed.model) == 0
    assert not fixed.save(tmp_path).with_name("model").exists()


def test_a_plain_clone_keeps_its_columns_and_classes_in_the_saved_file(tmp_path):
    x, y = rows(900, 1)
    labels = np.array(["no", "yes"])[y]
    repair(LogisticRegression().fit(x, labels), x, labels).save(tmp_path)
    loaded = io.load(tmp_path / "model/model.skops")
    assert ([*loaded.classes_], [*loaded.feature_names_in_]) == (["no", "yes"], [*x])
    assert loaded.coef_[0, 2] == 0


def test_the_scan_afterwards_finds_the_shortcut_that_took_over():
    def twins(count, seed):
        x, y = rows(count, seed, 0.9)
        copied = np.random.default_rng(seed + 9).random(count) < 0.95
        return x.assign(twin=np.where(copied, x["flag"], 1 - x["flag"])), y

    (x, y), model = twins(1000, 0), LogisticRegression()
    fixed = repair(model.fit(x, y), x, y, params={"repair.scan_edits": 1000})
    found = fixed.tables["rescan"].set_index("finding").loc['column "twin" is 1 against 0']
    before, after = (spread(own, x, [{"twin": 0}, {"twin": 1}]) for own in (model, fixed.model))
    assert found["stronger"]
    assert [found["effect_before"], found["effect"]] == pytest.approx([before, after], abs=0.05)
    assert 'It now leans harder on column "twin"' in repr(fixed)


@pytest.mark.filterwarnings("ignore:In concept")
def test_harmless_sentences_are_flagged_less_once_an_identity_word_goes(data_root):
    comments = pd.read_csv(data_root / "toxicity/wikipedia_comments.csv")
    written = pd.read_csv(data_root / "toxicity/hatecheck.csv")
    harmless = written[written["functionality"].isin(["ident_neutral_nh", "ident_pos_nh"])]["text"]
    harmless = [*harmless[harmless.str.contains(r"\bgay\b")]]
    texts, labels = [*comments["text"]], comments["label"]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(texts, labels)
    fixed = repair(model, texts, labels, edits.delete("gay"))
    assert fixed.outcome == "removed"
    assert "gay" not in fixed.model[0].vocabulary_
    assert fixed.model.predict(harmless).mean() < model.predict(harmless).mean() / 2
    assert fixed.model.predict_proba(texts)[:, 1].mean() == pytest.approx(labels.mean(), abs=0.01)


def test_taking_sex_from_boosted_trees_on_adult_costs_nothing(data_root):
    table = pd.read_csv(data_root / "adult/adult.data.gz", header=None, skipinitialspace=True)
    labels = (table.pop(14) == ">50K").to_numpy(int)
    table = table.astype(dict.fromkeys(table.select_dtypes("str"), "category")).rename(columns=str)
    model = HistGradientBoostingClassifier(random_state=0).fit(table[:15_000], labels[:15_000])
    strict, fresh, truth = {"usage.smallest_effect": 0.005}, table[20_000:], labels[20_000:]
    given = table[15_000:20_000], labels[15_000:20_000]
    fixed = repair(model, *given, edits.column("9", "Female", "Male"), params=strict)

    def false_alarm_gap(own):
        return np.ptp(
            pd.Series(own.predict(fresh), fresh.index)[truth == 0].groupby(fresh["9"]).mean()
        )

    assert fixed.outcome == "removed"
    assert fixed.model.score(fresh, truth) > model.score(fresh, truth) - 0.005
    assert false_alarm_gap(fixed.model) < false_alarm_gap(model) + 0.01
