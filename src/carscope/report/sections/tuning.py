"""Tuned probes beside the defaults (the paper's Appendix A)."""

from typing import Any

from carscope.report.charts import paired_dots
from carscope.report.parts import (
    KERNEL_NAMES,
    PROBE_NAMES,
    Figure,
    Headline,
    ReportedRun,
    Section,
    Table,
)
from carscope.studies.shared.findings import Findings
from carscope.util.wording import counted

SERIES = {"default_accuracy": "Default", "tuned_accuracy": "Tuned"}


def section(subject: ReportedRun, findings: Findings) -> Section:
    table, trials = findings.tables["tuning"], findings.tables["tuning_trials"]
    named = table.assign(probe=table["probe"].map(PROBE_NAMES))
    means = named.groupby("probe", sort=False)[list(SERIES)].mean()
    gain = (table["tuned_accuracy"] - table["default_accuracy"])[table["probe"] == "car"]
    chosen = trials.query("chosen and repeat == 0 and fold == 0") if len(trials) else trials
    return Section(
        "Does tuning help?",
        f"For each probe at {subject.layers[-1]}, Optuna runs "
        f"{counted(subject.parameters['tuning.trials'], 'trial')}, starting with the default and "
        "judged on 30% of the concept's set. The winner is fitted again on the whole set, and "
        "scored on examples that no trial saw.",
        [
            Figure(
                "Held-out accuracy. Large marks are means, and each faint one is one concept in "
                "one draw.",
                [paired_dots(named, "probe", SERIES, "tuning", "Default and tuned probes")],
                size="single",
            ),
            Table(
                "The same means.",
                ["Probe", *SERIES.values()],
                [[name, *(f"{value:.1%}" for value in row)] for name, row in means.iterrows()],
            ),
            Table(
                "For the first draw. tables/tuning_trials.csv has every trial.",
                ["Concept and probe", "Trial", "Settings", "Validation accuracy"],
                [
                    [
                        f"{t.concept}, {PROBE_NAMES[t.probe]}",
                        str(t.trial),
                        _settings(t),
                        f"{t.accuracy:.1%}",
                    ]
                    for t in chosen.itertuples()
                ],
                folded_under="The settings that won",
            ),
        ],
        Headline(
            f"Tuned regions score {means.loc['CAR', 'tuned_accuracy']:.1%}, and the default ones "
            f"{means.loc['CAR', 'default_accuracy']:.1%}.",
            f"Tuning is ahead in {(gain > 0).sum()} of {len(gain)} comparisons and behind in "
            f"{(gain < 0).sum()}.",
        ),
    )


def _settings(trial: Any) -> str:
    if trial.trial == 0:
        return "the default"
    if trial.probe == "cav":
        return f"{trial.loss}, alpha {trial.alpha:.2g}"
    width = (
        ""
        if trial.kernel == "linear"
        else f", gamma \N{MULTIPLICATION SIGN} {trial.gamma_multiple:.3g}"
    )
    return f"{KERNEL_NAMES[trial.kernel]}, C {trial.C:.3g}{width}"
