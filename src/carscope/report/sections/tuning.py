"""Tuned probes beside the defaults (the paper's Appendix A)."""

from typing import Any

from carscope.report.charts import means_table, paired_dots
from carscope.report.notation import KERNEL_NAMES, PROBE_NAMES
from carscope.report.parts import ReportedRun, Section, Table
from carscope.util.wording import counted

SERIES = {"default_accuracy": "Default", "tuned_accuracy": "Tuned"}


def section(subject: ReportedRun) -> Section:
    table, trials = subject.tables["tuning"], subject.tables["tuning_trials"]
    accuracies = table.set_index("probe")[[*SERIES]].rename(index=PROBE_NAMES, columns=SERIES)
    means = accuracies.groupby("probe", sort=False).mean()
    gain = (table["tuned_accuracy"] - table["default_accuracy"])[table["probe"] == "car"]
    chosen = trials.query("chosen and repeat == 0 and fold == 0") if len(trials) else trials
    return Section(
        "Does tuning help?",
        f"For each probe at {subject.layers[-1]}, Optuna runs "
        f"{counted(subject.parameters['tuning.trials'], 'trial')}, starting with the default and "
        "judged on 30% of the concept's set. The winner is fitted again on the whole set, and "
        "scored on examples that no trial saw.",
        [
            paired_dots(accuracies, "tuning", "Default and tuned probes", "Held-out accuracy. "),
            means_table("Probe", means),
            Table.of(
                "For the first draw. tables/tuning_trials.csv has every trial.",
                chosen,
                {
                    "Concept and probe": lambda t: f"{t.concept}, {PROBE_NAMES[t.probe]}",
                    "Trial": "{trial}",
                    "Settings": _settings,
                    "Validation accuracy": "{accuracy:.1%}",
                },
                folded_under="The settings that won",
            ),
        ],
        headline=f"Tuned regions score {means.loc['CAR', 'Tuned']:.1%}, and the default ones "
        f"{means.loc['CAR', 'Default']:.1%}.",
        detail=f"Tuning is ahead in {(gain > 0).sum()} of {len(gain)} comparisons and behind in "
        f"{(gain < 0).sum()}.",
    )


def _settings(trial: Any) -> str:
    if trial.trial == 0:
        return "the default"
    if trial.probe == "cav":
        return f"{trial.loss}, alpha {trial.alpha:.2g}"
    settings = f"{KERNEL_NAMES[trial.kernel]}, C {trial.C:.3g}"
    if trial.kernel == "linear":
        return settings
    return f"{settings}, gamma \N{MULTIPLICATION SIGN} {trial.gamma_multiple:.3g}"
