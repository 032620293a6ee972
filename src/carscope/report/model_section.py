"""The audited model: its training if carscope trained it, and otherwise how it was read."""

from matplotlib.ticker import MaxNLocator, PercentFormatter

from carscope.report.drawing import BLUE, GREY, canvas, picture
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.util.wording import counted

MOST_PROBLEMS = 200
CURVES = (
    "Training curves. The dotted line marks the epoch that was kept. Training loss is measured in "
    "training mode, with any dropout on."
)
SPLITS = {"train": ("Training", GREY), "validation": ("Validation", BLUE)}


def section(subject: ReportedRun) -> Section:
    return _trained(subject) if subject.is_case else _given(subject)


def _given(subject: ReportedRun) -> Section:
    model, sets = subject.model, subject.tables["concept_sets"]
    examples = counted(model["examples"]["test"], "example")
    if "accuracy" in model:
        outcome = f"It gets {model['accuracy']:.1%} of the labels of {examples} right."
    elif "rmse" in model:
        outcome = f"On {examples}, its root mean squared error is {model['rmse']:.3g}."
    else:
        outcome = f"It was run on {examples} with no labels."
    if "choice_mass" in model:
        outcome += (
            f" The choices hold {model['choice_mass']:.1%} of its probability on average, and the "
            "figures are their shares of that."
        )
    layers = [[n, model["pooling"][n], f"{model['widths'][n]:,}"] for n in subject.layers]
    first = sets[sets["repeat"] == 0].groupby("concept", sort=False)
    draws = [
        [concept, f"{len(s) // 2:,}", f"{s['group'].nunique():,}", str(s["fold"].nunique())]
        for concept, s in first
    ]
    blocks = [
        Table("The probed layers, in the order they run.", ["Layer", "Pooling", "Values"], layers),
        Table(
            "The first draw of each concept. tables/concept_sets.csv names its examples.",
            ["Concept", "Examples a side", "Groups", "Folds"],
            draws,
        ),
    ]
    blocks = blocks if layers and subject.action == "audit" else []
    problems = subject.tables["data_problems"]
    listing = Table(
        f"Up to {MOST_PROBLEMS} are shown. tables/data_problems.csv has them all.",
        ["Example", "Problem", "Concept", "Detail"],
        problems[["example", "problem", "concept", "detail"]][:MOST_PROBLEMS].to_numpy().tolist(),
        prose=True,
        folded_under=f"{counted(len(problems), 'problem')} with the examples",
    )
    task = subject.kind.description.format(f"{len(subject.classes):,}")
    introduction = f"The model, {model['architecture']}, was read as {task}. {outcome}"
    return Section("The model and the examples", introduction, [*blocks, listing])


def _trained(subject: ReportedRun) -> Section:
    sizes, best = subject.model["examples"], subject.model["best_epoch"]
    epochs = counted(len(subject.tables["training"]), "epoch")
    pictures = [
        _curves(subject, "Loss", "train_loss", "validation_loss"),
        _curves(subject, "Accuracy", "validation_accuracy"),
    ]
    extra, balanced = sizes.get("resampled"), subject.model.get("balanced_accuracy")
    balanced = f" With each class counted alike, it is {balanced:.1%}." if extra else ""
    resampled = f", and {extra:,} more made from them to balance the classes," if extra else ""
    return Section(
        "The model",
        f"{'Its head alone' if subject.model.get('frozen') else 'It'} was trained on "
        f"{sizes['train']:,} examples{resampled} for {epochs}. The weights of epoch {best} were "
        f"kept, as it had the lowest loss on {sizes['validation']:,} validation examples. It "
        f"classifies {subject.model['accuracy']:.1%} of {sizes['test']:,} test examples correctly."
        f"{balanced} Those examples played no part in training or stopping, and none is scored by "
        "a probe that was fitted on it.",
        [Figure(CURVES, pictures)],
    )


def _curves(subject: ReportedRun, title: str, *columns: str) -> Picture:
    (figure, axes), history = canvas(4.2, 2.5, title), subject.tables["training"]
    for column in columns:
        label, colour = SPLITS[column.partition("_")[0]]
        axes.plot("epoch", column, ".-", data=history, color=colour, label=label, ms=4)
    axes.axvline(subject.model["best_epoch"], color=GREY, linestyle=":")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if title == "Accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Epoch")
    axes.grid(axis="y")
    axes.legend()
    return picture(figure, f"training-{title.lower()}", f"{title} after each epoch")
