"""A shallow layer's concept accuracy, with and without the concept loss (Appendix J)."""

from carscope.report.charts import paired_dots
from carscope.report.parts import PROBE_NAMES, Figure, Headline, ReportedRun, Section, Table
from carscope.studies.shared.findings import Findings

SERIES = {"without": "Without the loss", "with": "With it"}
ROWS = {"car_accuracy": "CAR", "cav_accuracy": "CAV", "model_accuracy": "The model itself"}


def section(subject: ReportedRun, findings: Findings) -> Section:
    table = findings.tables["contrastive"]
    layer = table["layer"].iloc[0]
    wide = table.pivot(index=["probe", "concept", "repeat"], columns="loss", values="accuracy")
    wide = wide.reset_index().replace({"probe": PROBE_NAMES})
    shown = {
        figure: [f"{findings.metrics[f'contrastive/{figure}/{loss}']:.1%}" for loss in SERIES]
        for figure in ROWS
    }
    return Section(
        "Can training make a shallow layer easier to read?",
        "The model is trained again from the same start, with a loss that draws each concept's "
        f"examples together at {layer}. The paper proposes this and did not run it. There is one "
        "model of each kind, so a small difference may be chance.",
        [
            Figure(
                "Large marks are means, and each faint one is one concept in one draw.",
                [paired_dots(wide, "probe", SERIES, "contrastive", "Held-out concept accuracy")],
                size="single",
            ),
            Table(
                f"Accuracy on test examples: the probes' at {layer}, and the model's on its "
                "classes.",
                ["", *SERIES.values()],
                [[title, *shown[figure]] for figure, title in ROWS.items()],
            ),
        ],
        Headline(
            "With the concept loss, regions at {} go from {} to {}.".format(
                layer, *shown["car_accuracy"]
            ),
            "Linear probes go from {} to {}, and the model's own accuracy from {} to {}.".format(
                *shown["cav_accuracy"], *shown["model_accuracy"]
            ),
        ),
    )
