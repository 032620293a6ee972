"""Sensitivity along local concept vectors (the paper's Appendix B)."""

import math

from carscope.report.charts import class_maps, class_table
from carscope.report.notation import correlation
from carscope.report.parts import ReportedRun, Section

COLUMNS = {"truth": "Truth", "local_tcav": "Local vector", "tcav": "One vector (TCAV)"}


def section(subject: ReportedRun) -> Section:
    table = subject.tables["sensitivity"]
    r, r_tcav, cosine = (
        subject.metrics.get(f"sensitivity/{name}", math.nan)
        for name in ("r_truth", "r_tcav", "cosine_to_cav")
    )
    return Section(
        "Sensitivity along a local concept vector",
        "A concept's density rises fastest in a direction that differs from example to example. "
        "The score is the share of a class's examples whose class probability rises that way at "
        f"{subject.layers[-1]}. Like TCAV, it counts signs and does not say how large an effect "
        "is.",
        [
            class_maps(table, COLUMNS, "sensitivity"),
            class_table(
                "The cosine is between the local vector and the direction in which the class's "
                "probability rises, as a mean over examples.",
                table,
                COLUMNS | {"cosine": "Cosine"},
            ),
        ],
        headline=f"Scores along local vectors correlate with TCAV's at r = {correlation(r_tcav)}.",
        detail=("" if math.isnan(r) else f"With the truth, r is {correlation(r)}. ")
        + f"A local vector's mean cosine with the concept's CAV is {correlation(cosine)}.",
    )
