"""A simulated cohort of SEER's size. docs/cases.md states this model; keep the two alike."""

import numpy as np
import pandas as pd
from scipy.special import expit

PATIENTS = 171_942
STAGES = {
    **{"T1a": 0.01, "T1b": 0.01, "T1c": 0.56, "T2a": 0.12, "T2b": 0.08},
    **{"T2c": 0.14, "T3a": 0.04, "T3b": 0.03, "T4": 0.01},
}
PATTERNS = {
    **{(2, 2): 0.002, (2, 3): 0.004, (3, 2): 0.004, (3, 3): 0.39, (3, 4): 0.29, (4, 3): 0.13},
    **{(3, 5): 0.008, (4, 4): 0.085, (5, 3): 0.002, (4, 5): 0.06, (5, 4): 0.015, (5, 5): 0.01},
}
NOTE = (
    "The patients are simulated, from a stated risk model, as SEER cannot be redistributed. "
    "These figures test the method and say nothing about prostate cancer."
)
CREDIT = "Simulated by carscope. None is SEER's."


def cohort() -> pd.DataFrame:
    """Simulate the patients: the same for any seed, as a real cohort would be."""
    random = np.random.default_rng(0)
    severity = random.normal(size=PATIENTS)

    def following(strength: float, shares: list[float]) -> np.ndarray:
        """Ordered categories with these shares, whose rank correlates with severity."""
        score = strength * severity + np.sqrt(1 - strength**2) * random.normal(size=PATIENTS)
        ranks = score.argsort().argsort() / PATIENTS
        return np.searchsorted(np.cumsum(shares)[:-1], ranks)

    primary, secondary = np.array(list(PATTERNS))[following(0.8, list(PATTERNS.values()))].T
    stage = following(0.5, list(STAGES.values()))
    age = np.rint(66 + 2 * severity + random.normal(0, 8, PATIENTS)).clip(35, 90)
    psa = np.exp(1.9 + 0.3 * severity + random.normal(0, 0.55, PATIENTS)).round(1).clip(0.1, 98)
    examined = (6 + random.poisson(6, PATIENTS)).astype(float)
    positive = 1.0 + random.binomial(examined.astype(int) - 1, expit(-0.9 + 0.7 * severity))
    log_odds = (
        -4.8
        + 0.8 * (primary - 3)
        + 0.5 * (secondary - 3)
        + 0.04 * (age - 66)
        + 0.5 * (np.log(psa) - 1.9)
        + 0.1 * (stage - 2)
        + 0.8 * (positive / examined - 0.35)
    )
    outcome = random.random(PATIENTS) < expit(log_odds)
    no_cores = random.random(PATIENTS) < 0.2
    return pd.DataFrame(
        {
            "age": age,
            "psa": np.where(random.random(PATIENTS) < 0.05, np.nan, psa),
            "positive_cores": np.where(no_cores, np.nan, positive),
            "examined_cores": np.where(no_cores, np.nan, examined),
            "t_stage": np.array(list(STAGES))[stage],
            "primary": primary,
            "secondary": secondary,
            "outcome": outcome.astype(float),
        }
    )
