"""TCAR and TCAV scores, attribution and adversarial attacks."""
