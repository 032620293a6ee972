"""What a rotation and a shift of the layer change (the paper's Appendix D)."""

import math

from matplotlib.ticker import PercentFormatter

from carscope.report.drawing import BLUE, GREY, ORANGE, canvas, picture
from carscope.report.notation import KERNEL_NAMES
from carscope.report.parts import Figure, ReportedRun, Section, Table
from carscope.util.wording import counted, listed

NAMES = KERNEL_NAMES | {
    "rbf_median": "RBF, gamma by median",
    "rbf_scale": "RBF, gamma by scale",
    "cav": "CAV",
}
MOVES = {"rotation": ("Rotated", GREY), "shift": ("Shifted", ORANGE), "both": ("Both", BLUE)}
ROUNDING = 1e-6


def section(subject: ReportedRun) -> Section:
    table = subject.tables["isometry"]
    worst = table.groupby(["kernel", "move"], sort=False)[["changed", "density_change"]].max()
    density = worst["density_change"].groupby("kernel", sort=False).max().dropna()
    figure, axes = canvas(5.2, 3.6, "Predictions that change")
    for step, (move, (label, colour)) in enumerate(MOVES.items()):
        places = [place + 0.27 * (step - 1) for place in range(len(NAMES))]
        shares = [worst.loc[(kernel, move), "changed"] for kernel in NAMES]
        # The edge keeps a zero visible.
        axes.barh(places, shares, 0.22, color=colour, edgecolor=colour, label=label)
    axes.set_yticks(range(len(NAMES)), NAMES.values())
    axes.invert_yaxis()
    axes.set_xlim(-0.001, max(0.05, 1.05 * worst["changed"].max()))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="x")
    figure.legend(loc="outside lower center", ncols=3)
    changed = worst["changed"].groupby("kernel").max()
    rows = [[n, f"{changed[k]:.1%}", _change(density.get(k, math.nan))] for k, n in NAMES.items()]
    fixed = listed(NAMES[k] for k in KERNEL_NAMES if density[k] < ROUNDING)
    moved = listed(NAMES[k] for k in KERNEL_NAMES if density[k] >= ROUNDING)
    return Section(
        "Does the layer's frame of reference matter?",
        f"Rotating or shifting {subject.layers[-1]} keeps every distance, and the next layer could "
        "undo it. Each probe is fitted again after such a move. The first five keep their gamma; "
        "the two after them choose it again, as car.gamma does.",
        [
            Figure(
                f"The share of {counted(table['examples'].iloc[0], 'example')} that enter or leave "
                "the region, for the concept where it is largest.",
                [picture(figure, "isometry", "Predictions that each move changes, by kernel")],
                size="single",
            ),
            Table(
                "The largest over concepts and moves. The density's change is a share of its "
                "largest value; attributions follow from it.",
                ["Probe", "Predictions changed", "Density changed"],
                rows,
            ),
        ],
        headline="Rotating and shifting the layer leaves the density unchanged for "
        f"{fixed or 'no kernel'}.",
        detail=(f"It changes for {moved}. " if moved else "")
        + f"With gamma by scale, RBF's changes by {_change(density['rbf_scale'])}.",
    )


def _change(value: float) -> str:
    if math.isnan(value):
        return ""
    if value < ROUNDING:
        return "rounding only"
    return f"{100 * value:.2g}%" if value < 0.1 else f"{value:,.0%}"
