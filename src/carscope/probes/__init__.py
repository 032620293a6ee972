"""CAR, CAV and mean-difference probes, with their tests and tuning."""
