"""TCAR on other backgrounds (the paper's Appendix G)."""

import math

from carscope.report.drawing import BLUE, GREY, canvas, picture
from carscope.report.galleries import strip
from carscope.report.parts import Figure, Headline, ReportedRun, Section, Table, correlation
from carscope.studies.shared.findings import Findings
from carscope.util.wording import counted, listed

OUTLINES = {"mask": "segmentation mask", "box": "bounding box"}


def section(subject: ReportedRun, findings: Findings) -> Section:
    cells, outlines = findings.tables["background"], findings.tables["background_outlines"]
    r, accuracy = (
        [findings.metrics.get(f"background/{name}{end}", math.nan) for end in ("_original", "")]
        for name in ("r_tcar", "model_accuracy")
    )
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
    if "image/pasted" in findings.arrays:
        rows = {
            name.title(): list(findings.arrays[f"image/{name}"]) for name in ("original", "pasted")
        }
        pictures.append(strip("image", rows, "CaseData", "background-examples"))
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
                [
                    ["r of TCAR with the truth", *map(correlation, r)],
                    ["Model's accuracy", *(f"{value:.1%}" for value in accuracy)],
                ],
            ),
        ],
        Headline(
            f"On other backgrounds, TCAR's r with the truth goes from {correlation(r[0])} to "
            f"{correlation(r[1])}.",
            f"The model's accuracy goes from {accuracy[0]:.1%} to {accuracy[1]:.1%}. The subjects "
            f"were cut out {how}.",
        ),
    )
