"""A shallow layer's concept accuracy, with and without the concept loss (Appendix J)."""

from carscope.report.charts import paired_dots
from carscope.report.notation import PROBE_NAMES
from carscope.report.parts import ReportedRun, Section, Table

SERIES = {"without": "Without the loss", "with": "With it"}
ROWS = {"car_accuracy": "CAR", "cav_accuracy": "CAV", "model_accuracy": "The model itself"}


def section(subject: ReportedRun) -> Section:
    table = subject.tables["contrastive"]
    layer = table["layer"].iloc[0]
    wide = table.pivot(index=["probe", "concept", "repeat"], columns="loss", values="accuracy")
    wide = wide.droplevel([1, 2])[[*SERIES]].rename(index=PROBE_NAMES, columns=SERIES)
    shown = {
        figure: [f"{subject.metrics[f'contrastive/{figure}/{loss}']:.1%}" for loss in SERIES]
        for figure in ROWS
    }
    car, cav, model = (" to ".join(figures) for figures in shown.values())
    return Section(
        "Can training make a shallow layer easier to read?",
        "The model is trained again from the same start, with a loss that draws each concept's "
        f"examples together at {layer}. The paper proposes this and did not run it. There is one "
        "model of each kind, so a small difference may be chance.",
        [
            paired_dots(wide, "contrastive", "Held-out concept accuracy"),
            Table(
                f"Accuracy on test examples: the probes' at {layer}, and the model's on its "
                "classes.",
                ["", *SERIES.values()],
                [[title, *shown[figure]] for figure, title in ROWS.items()],
            ),
        ],
        headline=f"With the concept loss, regions at {layer} go from {car}.",
        detail=f"Linear probes go from {cav}, and the model's own accuracy from {model}.",
    )
