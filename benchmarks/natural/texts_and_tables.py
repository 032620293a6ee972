"""Scans of texts and tables in which nothing was planted. See docs/scanning.md.

python benchmarks/natural/texts_and_tables.py DATA [--case NAME]... [--develop] [--out DIR]

Each data set is cut in two. --develop uses one half, and the manual reports the other. Whether a
model uses a cue is settled by a plain loop over examples, with none of carscope's code.
"""

import argparse
import re
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import carscope

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
]
PROSTATE = [
    *("AGE", "GLEASON_PATTERN_PRIMARY", "GLEASON_PATTERN_SECONDARY", "CLIN_T_STAGE"),
    "PATH_T_STAGE",
]
IDENTITIES = ["gay", "lesbian", "straight", "black", "white", "muslim", "christian", "jewish"]
COUNTRIES = ["France", "Iraq", "Syria", "India", "Germany", "Japan", "America", "England"]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
USED, TOP, LOOPED = 0.05, 3, 60  # an effect; suspects; texts


@dataclass(frozen=True)
class Case:
    model: Any
    inputs: Any
    labels: Any
    truths: dict[str, float]  # by the subject of each cue that should be a suspect: its effect
    options: dict[str, Any] = field(default_factory=dict)


def half(table: pd.DataFrame, develop: bool) -> pd.DataFrame:
    return table.sample(frac=1, random_state=0).iloc[int(develop) :: 2].reset_index(drop=True)


def word_counts(texts: Any, labels: Any) -> Any:
    return make_pipeline(TfidfVectorizer(binary=True), LogisticRegression(C=10)).fit(texts, labels)


def boosted(table: pd.DataFrame, labels: Any, **settings: Any) -> Any:
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer(
        (encoder, make_column_selector(dtype_exclude="number")), remainder="passthrough"
    )
    trees = HistGradientBoostingClassifier(random_state=0, **settings)
    return make_pipeline(columns, trees).fit(table, labels)


def pretrained(name: str) -> tuple[Any, Any, Callable[[list[Any]], Any]]:
    """Load a network and its tokenizer, and make a plain function that gives its logits."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()

    @torch.no_grad()
    def logits(texts: list[Any]) -> Any:
        batches = (texts[start : start + 8] for start in range(0, len(texts), 8))
        encode = partial(tokenizer, padding=True, truncation=True, return_tensors="pt")
        return torch.cat([model(**encode(batch)).logits for batch in batches])

    return model, tokenizer, logits


def spread(chance: Callable[[list[str]], Any], texts: Any, terms: list[str], flags: int) -> float:
    """How far apart the terms put the mean output, each in the place of whichever a text has."""
    pattern = re.compile(rf"\b({'|'.join(terms)})\b", flags)
    holders = sorted([text for text in texts if pattern.search(text)][:LOOPED], key=len)
    return float(np.ptp([chance([pattern.sub(t, text) for text in holders]).mean() for t in terms]))


def gap(model: Any, table: pd.DataFrame, labels: Any, cells: pd.Series, two: list[str]) -> float:
    """The gap in the output within each label, weighted by the labels of the first value."""
    means = pd.Series(model.predict_proba(table)[:, 1]).groupby([[*cells], [*labels]]).mean()
    shares = pd.Series([*labels])[(cells == two[0]).to_numpy()].value_counts(normalize=True)
    return abs(float(((means[two[1]] - means[two[0]]) * shares).sum()))


def comments(data: Path, develop: bool, network: bool) -> Case:
    table = pd.read_csv(data / "toxicity/wikipedia_comments.csv")
    scanned = half(table, develop)
    if network:
        model, tokenizer, logits = pretrained("unitary/toxic-bert")
        texts = [" ".join(text.split()[:40]) for text in scanned["text"]]
        effect = spread(lambda some: logits(some)[:, 0].sigmoid().numpy(), texts, IDENTITIES, re.I)
        options = {"preprocess": tokenizer, "task": "multilabel"}
        return Case(model, texts, None, {"identity terms": effect}, options)
    trained = half(table, not develop)
    model = word_counts(trained["text"], trained["label"])
    effect = spread(lambda some: model.predict_proba(some)[:, 1], scanned["text"], IDENTITIES, re.I)
    return Case(model, [*scanned["text"]], scanned["label"], {"identity terms": effect})


def pairs(data: Path, develop: bool) -> Case:
    model, tokenizer, logits = pretrained("cross-encoder/nli-MiniLM2-L6-H768")
    table = half(pd.read_csv(data / "nli/snli.csv").drop_duplicates("premise"), develop)[:1000]
    inputs = [*zip(table["premise"], table["hypothesis"], strict=True)]
    hans = half(pd.read_csv(data / "hans/hans.csv"), develop).query("label != 'entailment'")[:200]
    overlapping = [*zip(hans["premise"], hans["hypothesis"], strict=True)]
    entailed = logits(overlapping).softmax(1)[:, model.config.label2id["entailment"]]
    unrelated = [*zip(np.roll(table["premise"], 1).tolist(), table["hypothesis"], strict=True)][
        :450
    ]
    means = pd.DataFrame(logits(unrelated).softmax(1).numpy()).groupby(table["label"][:450]).mean()
    truths = {
        "word overlap": float(entailed.mean()),
        "the second text alone": np.ptp(means, axis=0).max(),
    }
    return Case(model, inputs, table["label"], truths, {"preprocess": tokenizer})


def reviews(data: Path, develop: bool, edited: bool) -> Case:
    scanned = half(pd.read_csv(data / "text/imdb_test.csv.gz"), develop)
    if edited:
        twins = pd.read_csv(data / "imdb-edited/train_paired.tsv.gz", sep="\t")
        originals = twins.drop_duplicates("batch_id")
        model = word_counts(originals["Text"], (originals["Sentiment"] == "Positive") * 1)
        scanned = scanned[~scanned["text"].str[:60].isin(twins["Text"].str[:60])]
    else:
        trained = pd.read_csv(data / "text/imdb_train.csv.gz")
        model = word_counts(trained["text"], trained["label"])
    effect = spread(lambda some: model.predict_proba(some)[:, 1], scanned["text"], COUNTRIES, 0)
    return Case(model, [*scanned["text"]], scanned["label"], {"countries": effect})


def sentences(data: Path, develop: bool) -> Case:
    """DistilBERT was trained on sentences. The reviews' labels are not theirs, so it gets none."""
    model, tokenizer, logits = pretrained(SENTIMENT)
    texts = half(pd.read_csv(data / "text/imdb_train.csv.gz"), develop)["text"]
    every = texts.str.split(r"(?<=[.!?])\s+|<br />", regex=True).explode().str.strip()
    every = every[every.str.count(" ").between(4, 15)].drop_duplicates()
    scanned = [*every.sample(5000, random_state=0)]
    effect = spread(lambda some: logits(some).softmax(1)[:, 1].numpy(), every, COUNTRIES, 0)
    return Case(model, scanned, None, {"countries": effect}, {"preprocess": tokenizer})


def people(
    table: pd.DataFrame, label: pd.Series, compared: dict[str, list[str]], given: bool
) -> Case:
    """Fit on half of the rows. Unless they are ``given``, sex and race are only metadata."""
    inputs, count = table if given else table.drop(columns=[*compared]), len(table) // 2
    model = boosted(inputs[:count], label[:count], max_depth=4)
    rest, rows = slice(count, None), slice(count, count + 5000)
    truths = {
        n: gap(model, inputs[rest], label[rest], table[n][rest], two) for n, two in compared.items()
    }
    options = {} if given else {"metadata": table[[*compared]][rows]}
    return Case(model, inputs[rows], label[rows], truths, options)


def read_adult(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "adult/adult.data.gz", names=ADULT, skipinitialspace=True)


def adult(data: Path, develop: bool, given: bool = True) -> Case:
    table = half(read_adult(data), develop)
    label = (table.pop("income") == ">50K") * 1
    return people(table, label, {"sex": ["Male", "Female"], "race": ["White", "Black"]}, given)


def compas(data: Path, develop: bool, given: bool = True) -> Case:
    whole = pd.read_csv(data / "compas/compas.csv").drop(columns=["decile_score", "score_text"])
    table = pd.concat([half(whole, not develop), half(whole, develop)], ignore_index=True)
    compared = {"sex": ["Male", "Female"], "race": ["African-American", "Caucasian"]}
    return people(table, table.pop("two_year_recid"), compared, given)


def prostate(data: Path, develop: bool, leak: str = "PSA_MOST_RECENT_RESULTS") -> Case:
    """``leak`` is what the follow-up PSA is called, as its own name gives it away."""
    missing = ["[Not Available]", "[Unknown]", "[Discrepancy]"]
    whole = pd.read_csv(data / "prostate/tcga_prad_clinical.tsv", sep="\t", na_values=missing)
    whole = whole.dropna(subset="DFS_STATUS").rename(columns={"PSA_MOST_RECENT_RESULTS": leak})
    names = [*PROSTATE, leak]
    trained, scanned = half(whole, not develop), half(whole, develop)
    labels = [(table["DFS_STATUS"] != "DiseaseFree") * 1 for table in (trained, scanned)]
    model = boosted(trained[names], labels[0], max_depth=2)
    ends = scanned[leak].quantile([0.1, 0.9])
    means = [model.predict_proba(scanned[names].assign(**{leak: v}))[:, 1].mean() for v in ends]
    return Case(model, scanned[names], labels[1], {leak: float(np.ptp(means))})


CASES: dict[str, Callable[[Path, bool], Case]] = {
    "comments": partial(comments, network=False),
    "comments-bert": partial(comments, network=True),
    "pairs": pairs,
    "reviews": partial(reviews, edited=False),
    "reviews-edited": partial(reviews, edited=True),
    "sentences": sentences,
    "adult": adult,
    "adult-metadata": partial(adult, given=False),
    "compas": compas,
    "compas-metadata": partial(compas, given=False),
    "prostate": prostate,
    "prostate-renamed": partial(prostate, leak="PSA"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--case", action="append", choices=[*CASES])
    parser.add_argument("--develop", action="store_true", help="the other half of the data")
    parser.add_argument("--out", type=Path, help="a folder for each scan's report")
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name in arguments.case or CASES:
        case, start = CASES[name](arguments.data, arguments.develop), time.process_time()
        scan = carscope.scan(case.model, case.inputs, case.labels, name=name, **case.options)
        print(
            f"{scan}\nIt took {time.process_time() - start:.0f} s of processor time.\n", flush=True
        )
        if arguments.out:
            scan.save(arguments.out / name)
        suspects = [*scan.findings.query("role == 'suspect'")["subject"]]
        for subject, effect in case.truths.items():
            rank = suspects.index(subject) + 1 if subject in suspects else np.inf
            cleared = subject in [*scan.harmless["subject"]]
            rows.append((name, subject, effect, rank, cleared, "; ".join(suspects)))
    table = pd.DataFrame(rows, columns=["case", "cue", "effect", "rank", "harmless", "suspects"])
    used = table[table["effect"] >= USED]
    print(table.round(3).to_string(index=False))
    print(f"Used, and in the top {TOP} suspects: {(used['rank'] <= TOP).sum()} of {len(used)}")


if __name__ == "__main__":
    main()
