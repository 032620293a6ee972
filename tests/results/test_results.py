"""How results print, and the examples in their docstrings."""

import doctest

import pytest

import carscope
from carscope.results.repair import RepairResult
from carscope.results.result import Result
from carscope.results.scan import ScanResult
from support import ROOT


@pytest.mark.parametrize("kind", [Result, ScanResult, RepairResult])
def test_each_results_example_runs(kind):
    (example,) = doctest.DocTestFinder(recurse=False).find(kind, globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0


def test_a_repr_is_short_where_printing_is_whole():
    result = carscope.load(ROOT / "tests/formats/audit-1")
    assert repr(result) == str(result)
    result.manifest["notes"] = [f"Remark {number}." for number in range(300)]
    assert str(result).endswith("Remark 299.")
    assert len(repr(result)) < 1000
    assert repr(result).endswith("282 more, which print shows")


def test_no_public_attribute_of_a_scan_prints_its_inputs():
    texts = [f"Review {n}." + " Sent from my phone." * (n % 3 == 0) for n in range(200)]
    scan = carscope.scan(lambda batch: [0.2 + 0.7 * ("phone" in text) for text in batch], texts)
    held = [getattr(scan, name) for name in dir(scan) if not name.startswith("_")]
    assert scan.suspects
    assert not any("Review 199." in repr(value) for value in held if value is not scan.tables)
