"""Accuracy by kernel (the paper's Figure 8)."""

from carscope.report.charts import paired_dots
from carscope.report.parts import KERNEL_NAMES, Figure, Headline, ReportedRun, Section, Table
from carscope.studies.shared.findings import Findings

SERIES = {"train_accuracy": "Fitted on", "accuracy": "Held out"}


def section(subject: ReportedRun, findings: Findings) -> Section:
    table = findings.tables["kernels"]
    table = table.assign(kernel=table["kernel"].map(KERNEL_NAMES))
    means = table.groupby("kernel", sort=False)[list(SERIES)].mean()
    best, worst = means["accuracy"].idxmax(), means["accuracy"].idxmin()
    return Section(
        "Does the kernel matter?",
        f"Each concept's region at {subject.layers[-1]} is fitted again with five kernels. A "
        "kernel that does much better on the examples it was fitted on than on held-out ones has "
        "memorised them.",
        [
            Figure(
                "Large marks are means, and each faint one is one concept in one draw.",
                [paired_dots(table, "kernel", SERIES, "kernels", "Accuracy by kernel")],
                size="single",
            ),
            Table(
                "The same means.",
                ["Kernel", *SERIES.values()],
                [[name, *(f"{value:.1%}" for value in row)] for name, row in means.iterrows()],
            ),
        ],
        Headline(
            f"Held-out accuracy runs from {means['accuracy'].min():.1%} to "
            f"{means['accuracy'].max():.1%} over five kernels.",
            f"It is highest for {best} and lowest for {worst}.",
        ),
    )
