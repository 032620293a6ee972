"""TCAR under attack (the paper's Table 7)."""

from carscope.report.drawing import BLUE, ORANGE, canvas, picture
from carscope.report.notation import correlation
from carscope.report.parts import Figure, ReportedRun, Section, Table
from carscope.util.wording import counted

WEAK_ATTACK = 0.05  # of accuracy lost
BARELY = " The attack barely worked, so this shows little: raise adversarial.epsilon."


def section(subject: ReportedRun) -> Section:
    table, settings = subject.tables["adversarial"], subject.parameters
    clean, full = table.iloc[0], table.iloc[-1]
    column, against = (
        ("r_tcar", "the truth") if table["r_tcar"].notna().any() else ("r_clean", "its clean value")
    )
    accuracy = "Model's accuracy" if subject.model.get("labelled", True) else "Predictions kept"
    figure, axes = canvas(5.2, 2.9)
    axes.plot(table["percent"], table[column], "o-", color=BLUE, label=f"r of TCAR with {against}")
    axes.plot(table["percent"], table["model_accuracy"], "s-", color=ORANGE, label=accuracy)
    axes.set(xlabel="Examples attacked (%)", ylim=(min(0, table[column].min()) - 0.03, 1.03))
    axes.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2)
    r = correlation(full[column])
    count = subject.sample(int(clean["examples"]))
    weak = clean["model_accuracy"] - full["model_accuracy"] < WEAK_ATTACK
    return Section(
        "Do the class scores survive an attack?",
        f"Projected gradient descent moves each input value by at most "
        f"{settings['adversarial.epsilon']:g}, in "
        f"{counted(settings['adversarial.steps'], 'step')}, to mislead the model. It ran on "
        f"{count}. The attack aims at the prediction and not at the regions, and r ignores a "
        "change that shrinks all scores alike.",
        [
            Figure(
                f"TCAR at {subject.layers[-1]}, as more of the examples are attacked.",
                [picture(figure, "adversarial", "TCAR's r and the model's accuracy under attack")],
                size="single",
            ),
            Table.of(
                "The last column is over all classes and concepts.",
                table,
                {
                    "Attacked": "{percent}%",
                    accuracy: "{model_accuracy:.1%}",
                    f"r with {against}": lambda row: correlation(getattr(row, column)),
                    "Mean change in TCAR": "{tcar_change:.3f}",
                },
            ),
        ],
        headline=f"With every example attacked, TCAR's r with {against} is {r}.",
        detail=f"{accuracy}: {clean['model_accuracy']:.1%} before and {full['model_accuracy']:.1%}"
        f" after. A score moves by {full['tcar_change']:.2f} on average.{BARELY * bool(weak)}",
    )
