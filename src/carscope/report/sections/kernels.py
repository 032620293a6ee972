"""Accuracy by kernel (the paper's Figure 8)."""

from carscope.report.charts import means_table, paired_dots
from carscope.report.notation import KERNEL_NAMES
from carscope.report.parts import ReportedRun, Section

SERIES = {"train_accuracy": "Fitted on", "accuracy": "Held out"}


def section(subject: ReportedRun) -> Section:
    table = subject.tables["kernels"].set_index("kernel")
    accuracies = table[[*SERIES]].rename(index=KERNEL_NAMES, columns=SERIES)
    means = accuracies.groupby("kernel", sort=False).mean()
    held_out = means["Held out"]
    return Section(
        "Does the kernel matter?",
        f"Each concept's region at {subject.layers[-1]} is fitted again with five kernels. A "
        "kernel that does much better on the examples it was fitted on than on held-out ones has "
        "memorised them.",
        [paired_dots(accuracies, "kernels", "Accuracy by kernel"), means_table("Kernel", means)],
        headline=f"Held-out accuracy runs from {held_out.min():.1%} to {held_out.max():.1%} over "
        "five kernels.",
        detail=f"It is highest for {held_out.idxmax()} and lowest for {held_out.idxmin()}.",
    )
