"""The audited model and its training."""

from matplotlib.ticker import MaxNLocator, PercentFormatter

from carscope.report.drawing import BLUE, GREY, canvas, picture
from carscope.report.parts import Figure, Picture, Section, Subject, counted


def section(subject: Subject) -> Section:
    sizes, best = subject.model["examples"], subject.model["best_epoch"]
    losses = {"train_loss": ("Training", GREY), "validation_loss": ("Validation", BLUE)}
    pictures = [
        _curves(subject, "training-loss", "Loss", losses),
        _curves(
            subject,
            "training-accuracy",
            "Accuracy",
            {"validation_accuracy": losses["validation_loss"]},
        ),
    ]
    return Section(
        "The model",
        f"It was trained on {sizes['train']:,} examples for "
        f"{counted(len(subject.history), 'epoch')}. The weights of epoch {best} were kept, as it "
        f"had the lowest loss on {sizes['validation']:,} validation examples. It classifies "
        f"{subject.model['accuracy']:.1%} of {sizes['test']:,} test examples correctly. Those "
        "played no part in training, stopping or fitting a probe.",
        [
            Figure(
                "Training curves. The dotted line marks the epoch that was kept. Training loss is "
                "measured in training mode, with any dropout on.",
                pictures,
            )
        ],
    )


def _curves(subject: Subject, name: str, title: str, curves: dict[str, tuple[str, str]]) -> Picture:
    figure, axes = canvas(4.2, 2.5, title)
    for column, (label, colour) in curves.items():
        axes.plot("epoch", column, ".-", data=subject.history, color=colour, label=label, ms=4)
    axes.axvline(subject.model["best_epoch"], color=GREY, linestyle=":")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if title == "Accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Epoch")
    axes.grid(axis="y")
    axes.legend()
    return picture(figure, name, f"{title} after each epoch")
