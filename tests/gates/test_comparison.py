"""Comparing runs."""

from pathlib import Path

import carscope
from carscope.gates.comparison import compare

FORMATS = Path(__file__).parents[1] / "formats"


def test_a_released_repair_is_compared_as_its_repaired_model():
    repair = carscope.load(FORMATS / "repair-1")
    changes = compare(carscope.load(FORMATS / "audit-1"), repair)
    assert {name: after for name, _, after in changes.headlines}["model/accuracy"] == "0.9944"
    assert repair.manifest["digests"]["weights"][:12] not in str(changes.inputs)
