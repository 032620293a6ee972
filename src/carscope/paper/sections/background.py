"""TCAR on other backgrounds (the paper's Appendix G)."""

import math

from carscope.report.drawing import BLUE, GREY, canvas, picture
from carscope.report.galleries import gallery_of
from carscope.report.notation import correlation
from carscope.report.parts import Figure, ReportedRun, Section, Table
from carscope.util.wording import counted, listed

OUTLINES = {"mask": "segmentation mask", "box": "bounding box"}


def section(subject: ReportedRun) -> Section:
    cells, outlines = subject.tables["background"], subject.tables["background_outlines"]
    metrics, ends = subject.metrics, ("_original", "")
    rs = [correlation(metrics.get(f"background/r_tcar{end}", math.nan)) for end in ends]
    accuracies = [f"{metrics.get(f'background/model_accuracy{end}', math.nan):.1%}" for end in ends]
    how = listed(
        f"by {OUTLINES[o.outline]}" + f" for {o.examples:,}" * (len(outlines) > 1)
        for o in outlines.itertuples()
    )
    caveat = " A box keeps some of the old background, so this is a milder test than a mask's."
    figure, axes = canvas(4.2, 3.0, "TCAR for each class and concept")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    faint = min(0.6, 30 / len(cells) ** 0.6)
    axes.scatter(cells["tcar_original"], cells["tcar"], s=9, c=BLUE, alpha=faint, lw=0)
    axes.set(xlabel="Original photographs", ylabel="On other scenes")
    pictures = [picture(figure, "background", "TCAR on other scenes against TCAR on the originals")]
    if gallery := gallery_of(subject.arrays):
        rows = {name.title(): [*gallery.stacks[name]] for name in ("original", "pasted")}
        pictures.append(gallery.strip(rows, "Examples", "background-examples"))
    return Section(
        "Do the class scores survive a new background?",
        f"Each test subject is cut out {how}, and pasted on one of "
        f"{counted(outlines['scenes'].iloc[0], 'scene')}."
        + (caveat if "box" in set(outlines["outline"]) else ""),
        [
            Figure(f"At {subject.layers[-1]}. A score on the line did not change.", pictures),
            Table(
                "The model and the regions are the same for both.",
                ["", "Original", "On other scenes"],
                [["r of TCAR with the truth", *rs], ["Model's accuracy", *accuracies]],
            ),
        ],
        headline=f"On other backgrounds, TCAR's r with the truth goes from {' to '.join(rs)}.",
        detail=f"The model's accuracy goes from {' to '.join(accuracies)}. The subjects were "
        f"cut out {how}.",
    )
