"""Permutation tests."""

import pandas as pd

from carscope.report.notation import PROBE_NAMES
from carscope.report.parts import ReportedRun, Section, Table
from carscope.util.wording import listed, quoted


def section(subject: ReportedRun) -> Section:
    table, level = subject.tables["significance"], subject.parameters["significance.level"]
    families = {PROBE_NAMES[kind]: rows for kind, rows in table.groupby("probe", sort=False)}
    summary = [
        [
            name,
            f"{tests['significant'].sum()}/{len(tests)}",
            f"{tests['cv_accuracy'].min():.1%}",
            f"{tests['null_max'].max():.1%}",
            f"{tests['q_value'].max():.3g}",
        ]
        for name, tests in families.items()
    ]
    return Section(
        "Could it be chance?",
        "Each probe's cross-validated accuracy on the first draw "
        "is set against its accuracy when the concept's labels are shuffled. For each kind of "
        "probe, the p-values are corrected over all layers and concepts (Benjamini-Hochberg), and "
        f"a test passes if the corrected value q is at most {level:g}.",
        [
            Table(
                "Over all layers and concepts.",
                ["Probe", "Pass", "Worst real", "Best shuffled", "Largest q"],
                summary,
            ),
            Table.of(
                f"Each test had at least {table['permutations'].min():,} shuffles. With n of them, "
                "p cannot be below 1 / (n + 1).",
                table,
                {
                    "Test": lambda test: f"{PROBE_NAMES[test.probe]}, {test.layer}, {test.concept}",
                    "Accuracy": "{cv_accuracy:.1%}",
                    "p": "{p_value:.3g}",
                    "q": "{q_value:.3g}",
                    "Passes": lambda test: "yes" if test.significant else "no",
                },
                folded_under=f"All {len(table)} tests",
            ),
        ],
        *_finding(families, level),
    )


def _finding(families: dict[str, pd.DataFrame], level: float) -> tuple[str, str]:
    name = "CAR" if "CAR" in families else next(iter(families))
    tested = families[name]
    failed = tested[~tested["significant"]]
    rate = f"at a false discovery rate of {level * 100:g}%"
    counts = listed(
        f"{tests['significant'].sum()} of {len(tests)} {kind} tests"
        for kind, tests in families.items()
    )
    detail = f"{counts} beat shuffled labels, {rate}."
    if len(tested) == 1:
        passed = listed(kind for kind, tests in families.items() if tests["significant"].all())
        detail = f"{passed or 'No probe'} beat shuffled labels, {rate}."
    if failed.empty:
        concepts, layers = tested["concept"].unique(), tested["layer"].unique()
        which = quoted(concepts[0]) if len(concepts) == 1 else "Every concept"
        where = f"layer {layers[0]}" if len(layers) == 1 else "every probed layer"
        return f"{which} is encoded at {where}, beyond chance.", detail
    where = listed(f"{quoted(test.concept)} at {test.layer}" for test in failed.itertuples())
    doubt = f"That does not show the concept to be absent. {detail}"
    if len(failed) == 1 == len(tested):
        return f"The {name} test of {where} could not rule out chance.", doubt
    return (
        f"{len(failed)} of {len(tested)} {name} tests could not rule out chance.",
        f"{'It is' if len(failed) == 1 else 'They are'} {where}. {doubt}",
    )
