"""Write the tables of docs/reproduction.md from output folders.

python benchmarks/reproduction.py out/mnist out/ecg ...
"""

import argparse
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import carscope
from carscope.config.params import PATH_KEYS
from carscope.report.notation import correlation
from carscope.results.result import Result
from carscope.util.wording import marked

PAGE = Path(__file__).parent.parent / "docs/reproduction.md"
START, END = "<!-- tables -->\n", "<!-- end of tables -->\n"
PERCENTS = (0, 5, 10, 20, 50, 70, 100)
KERNELS = ("rbf", "linear", "poly", "sigmoid", "matern")
Row = tuple[str, str, str]  # the figure, the paper's, and ours


def table_1(paper: str) -> tuple[str, str, list[str]]:
    return "r(TCAR, truth) / r(TCAV, truth)", paper, ["global/r_tcar", "global/r_tcav"]


VANILLA = (
    "Attribution against vanilla: largest pooled \\|r\\| / largest median \\|r\\| within an "
    "example",
    "< .25 / not given",
    ["attribution/max_r_vanilla", "attribution/max_example_r_vanilla"],
)
# By case: each figure, the paper's value, and our metrics.
FIGURES = {
    "mnist": [
        table_1("1.00 / .60"),
        VANILLA,
        ("Largest p, CAR / CAV", "< .05", [f"significance/{p}/max_p" for p in ("car", "cav")]),
        (
            "Held-out accuracy: RBF / linear / polynomial / sigmoid / Matérn",
            "RBF best",
            [f"kernels/accuracy/{kernel}" for kernel in KERNELS],
        ),
        (
            "Accuracy with 10 / 40 / 100 / 190 / 280 a side",
            "flat past 200",
            [f"set-size/accuracy/{size}" for size in (10, 40, 100, 190, 280)],
        ),
        (
            "CAR, default / tuned",
            "no gain (on CUB)",
            [f"tuning/car/{kind}_accuracy" for kind in ("default", "tuned")],
        ),
        ("r(overlap, truth)", "not given", ["overlap/r_truth"]),
        ("r(local sensitivity, truth)", "not run", ["sensitivity/r_truth"]),
        (
            "Predictions changed by an isometry: RBF / polynomial / CAV",
            "none for RBF",
            [f"isometry/changed/{probe}" for probe in ("rbf", "poly", "cav")],
        ),
        ("Largest completeness error", "0 in the limit", ["attribution/max_completeness_error"]),
        (
            "r(TCAR) with 0 / 5 / 10 / 20 / 50 / 70 / 100% attacked",
            ".99 / .99 / .99 / .99 / .97 / .95 / .90",
            [f"adversarial/r_tcar/{percent}" for percent in PERCENTS],
        ),
        (
            "Model's accuracy with 0 / 50 / 100% attacked",
            "not given",
            [f"adversarial/model_accuracy/{percent}" for percent in (0, 50, 100)],
        ),
        (
            "SENN, matched \\|r\\|: loop / vertical / horizontal",
            ".57 / .71 / .71",
            [f"senn/r/{concept}" for concept in ("loop", "vertical", "horizontal")],
        ),
        *(
            (
                f"{title}, without / with the contrastive loss",
                "not run",
                [f"contrastive/{name}_accuracy/{loss}" for loss in ("without", "with")],
            )
            for name, title in {
                "car": "CAR at conv1",
                "cav": "CAV at conv1",
                "model": "Model's accuracy",
            }.items()
        ),
    ],
    "ecg": [table_1(".99 / .74"), VANILLA],
    "seer": [
        (
            "Accuracy for grades 1 / 2 / 3 / 4 / 5",
            ".90 to 1.00",
            [f"grading/accuracy/{grade}" for grade in range(1, 6)],
        )
    ],
    "cub": [
        table_1(".86 / .52"),
        ("r(TCAR, truth) on other backgrounds", ".82", ["background/r_tcar"]),
        ("Model's accuracy there", "not given", ["background/model_accuracy"]),
        (
            "Share of tests that pass, CAR / CAV",
            "not given",
            [f"significance/{probe}/share_significant" for probe in ("car", "cav")],
        ),
        VANILLA,
    ],
    "imdb": [
        (title, paper, [f"concept/{concept}/pooled/accuracy"])
        for title, paper, concept in (
            ("Positive adjective against poem lines", ".87", "adjective_vs_poems"),
            ("Against matched review sentences", "not run", "adjective_vs_reviews"),
            ("Control: style alone", "not run", "style_only"),
        )
    ],
}
BY_LAYER = {
    "mnist": "CAR ahead",
    "ecg": "CAR ahead",
    "cub": ".93 (Inception); .89 / .87 (ResNet-50)",
}


def number(value: float) -> str:
    text = f"{value:.3f}" if abs(value) < 0.9985 else correlation(value)
    return re.sub(r"^(-?)0\.", r"\1.", text).replace("-", "\N{MINUS SIGN}")


def rows(result: Result) -> Iterator[Row]:
    case, metrics, layers = (
        result.manifest["case"],
        result.metrics,
        result.manifest["parameters"]["layers"],
    )
    figures = [
        ("Model's test accuracy / balanced", "", ["model/accuracy", "model/balanced_accuracy"])
    ]
    for layer in layers if case in BY_LAYER else []:
        paper = BY_LAYER[case] if layer == layers[-1] else ""
        figures.append(
            (
                f"CAR / CAV accuracy, {layer}",
                paper,
                [f"accuracy/{p}/{layer}" for p in ("car", "cav")],
            )
        )
    for title, paper, names in figures + FIGURES.get(case, []):
        if all(name in metrics for name in names):
            yield title, paper, " / ".join(number(metrics[name]) for name in names)
    if case == "mnist" and "attribution_pairs" in result.tables:
        pair = result.tables["attribution_pairs"].query(
            "concept == 'loop' and other_concept == 'curvature'"
        )
        yield "Loop against curvature attribution", ".71", number(pair["r"].item())
    if (grades := result.tables.get("grading_accuracy")) is not None:
        lows = " / ".join(map(number, grades["accuracy_low"]))
        yield "Lower ends of their 95% intervals", "not given", lows


def section(result: Result) -> str:
    manifest = result.manifest
    words = [
        f"{key}=PATH" if (key := word.partition("=")[0]) in PATH_KEYS else word
        for word in manifest["command"]
    ]
    given = manifest["case"] in ("cub", "imdb") or "data/table" in manifest["digests"]
    command = shlex.join(words + ["--data", "PATH"] * given)
    marks = marked(manifest["marks"])
    data = [note for note in manifest["notes"] if note.startswith("The data is a subset")]
    title = ", ".join(filter(None, [manifest["title"], manifest["parameters"].get("cub.model")]))
    return "\n".join(
        [
            f"### {title}{f' ({marks})' if marks else ''}\n",
            " ".join(
                [f"`{command}`, with the `{manifest['parameters']['profile']}` profile.", *data]
            ),
            f"Hardware: {manifest['hardware']}.\n",
            "| Figure | Paper | carscope |\n| --- | --- | --- |",
            *(f"| {' | '.join(row)} |" for row in rows(result)),
            "",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--page", type=Path, default=PAGE)
    arguments = parser.parse_args()
    tables = "\n".join(section(carscope.load(folder)) for folder in arguments.folders)
    before, _, rest = arguments.page.read_text("utf-8").partition(START)
    arguments.page.write_text(before + START + tables + END + rest.partition(END)[2], "utf-8")


if __name__ == "__main__":
    main()
