"""Gates on tables written by hand, and in a spec."""

import numpy as np
import pandas as pd
import pytest
from planted import write_project, write_spec

from carscope import CarscopeError
from carscope.flows.spec_plan import plan_from_spec
from carscope.gates.judging import Gate, judge
from carscope.specs.schema import read_spec

VERDICTS = pd.DataFrame(
    {
        "concept": ["ruler", "ink", "age"],
        "verdict": ["used", "not_used", "cannot_tell"],
        "reason": ["", "", "it may be chance"],
        **{"layer": "deep", "label": "ill", "effect": 0.3, "effect_low": 0.2, "effect_high": 0.4},
    }
)


def effects(concept="ruler", layer="deep", **by_label):
    values = {"label": list(by_label), "effect": list(by_label.values())}
    return pd.DataFrame({"layer": layer, "concept": concept, **values})


def outcome(gate, **tables):
    row = judge([gate], {"verdicts": VERDICTS, **tables}).tables["gates"].iloc[0]
    return row["outcome"], row["breached"]


@pytest.mark.parametrize(
    ("concept", "must_be", "allow", "expected"),
    [
        ("ruler", "not_used", True, ("not_met", True)),
        ("ruler", "used", False, ("met", False)),
        ("ink", "not_used", False, ("met", False)),
        ("ink", "used", True, ("not_met", True)),
        ("age", "not_used", False, ("cannot_tell", True)),
        ("age", "not_used", True, ("cannot_tell", False)),
        ("never tried", "not_used", False, ("cannot_tell", True)),
    ],
)
def test_verdict_gates(concept, must_be, allow, expected):
    assert outcome(Gate([concept], allow, must_be)) == expected


def test_presence_is_the_regions_at_the_gates_layer():
    tests = pd.DataFrame(
        {
            "layer": ["shallow", "deep", "deep"],
            "probe": ["car", "cav", "car"],
            "significant": [True, True, False],
            **{"concept": "ruler", "cv_accuracy": 0.5, "q_value": 0.5},
        }
    )
    gates = [Gate(["ruler"], must_be="present", layer=layer) for layer in ("shallow", "deep")]
    assert [outcome(gate, significance=tests)[0] for gate in gates] == ["met", "not_met"]


@pytest.mark.parametrize(
    ("now", "classes", "expected"),
    [
        (effects(ill=0.35, well=-0.21), 2, "met"),
        (effects(ill=0.3, well=-0.41), 2, "not_met"),
        (effects(ill=0.19, well=-0.3), 2, "not_met"),
        (effects(ill=0.3, well=float("nan")), 2, "cannot_tell"),
        (effects(ill=0.3), 2, "cannot_tell"),
        (effects(ill=0.6), 2, "not_met"),
        (effects(layer="other", ill=0.3, well=-0.3), 1000, "cannot_tell"),
        (effects("ink", ill=0.3, well=-0.3), 2, "cannot_tell"),
        # Of so many classes, one with no row has no effect to speak of.
        (effects(ill=0.3), 1000, "not_met"),
        (effects(ill=0.3, well=-0.3, rare=0.02), 1000, "met"),
    ],
)
def test_change_from_a_baseline(now, classes, expected):
    baseline = effects(ill=0.3, well=-0.3)
    gate = Gate(["ruler"], max_change=0.1, baseline=baseline, classes=classes)
    assert outcome(gate, usage=now)[0] == expected


def test_a_baseline_with_effects_at_the_output_is_compared_there():
    before, after = (effects(ill=value).drop(columns="layer") for value in (0.3, 0.45))
    gate = Gate(["ruler"], max_change=0.1, baseline=before)
    assert outcome(gate, effects=before, usage=effects(ill=0.9))[0] == "met"
    assert outcome(gate, effects=after, usage=effects(ill=0.3))[0] == "not_met"


def test_a_gate_counts_once_and_its_concepts_effects_are_metrics():
    gates = [Gate(["ruler", "ink"], max_change=0.1, baseline=effects(ill=0.0))]
    gates.append(Gate(["ruler"], must_be="used"))
    judged = judge(gates, {"verdicts": VERDICTS, "usage": effects(ill=0.3)})
    assert judged.metrics == {"gates/breached": 1, "concept/ruler/deep/effect/ill": 0.3}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("planted")).parent


@pytest.mark.parametrize(
    ("gate", "studies", "message"),
    [
        ("{concept: marc, must_be: not_used}", [], "in gate 1. Did you mean 'mark'"),
        ("{concept: mark, must_be: unused}", [], "at gates.1.must_be"),
        ("{must_be: used}", [], "needs a concept"),
        ("{concept: mark}", [], "either must_be, or max_change and baseline"),
        ("{max_change: 0.1}", [], "either must_be, or max_change and baseline"),
        ("{max_change: nan, baseline: x}", [], "finite"),
        ("{max_change: 0.1, baseline: nowhere}", [], "Cannot find the gate's baseline"),
        ("{max_change: 0.1, baseline: data}", [], "Pass a folder that carscope wrote"),
        ("{concept: mark, must_be: present, layer: '0'}", [], "Unknown layer '0' in gate 1"),
        ("{concept: mark, must_be: used, layer: '1'}", [], "layer goes only with"),
        ("{concept: mark, must_be: not_used}", ["accuracy"], "needs the verdicts study"),
    ],
)
def test_a_gate_that_could_not_be_judged_is_refused_at_once(project, gate, studies, message):
    path = write_spec(project, "clean.safetensors", f"[{gate}]")
    with pytest.raises(CarscopeError, match=message):
        plan_from_spec(read_spec(path), path, {}, studies, [])


def test_a_gate_on_every_concept_is_breached_by_one_that_was_skipped(project):
    np.save(project / "data/few.npy", np.load(project / "data/marked.npy")[:3])
    path = write_spec(project, "clean.safetensors", "[{max_flipped: 0.5}]")
    tiny = "concepts:\n  tiny: {positives: data/few.npy, negatives: data/plain.npy}\n"
    path.write_text(path.read_text().replace("concepts:\n", tiny))
    plan, *_ = plan_from_spec(read_spec(path), path, {}, ["verdicts"], [])
    unused = VERDICTS[1:2].assign(concept="mark", examples=80)
    unused = unused.assign(flipped=0.0, flipped_low=0.0, flipped_high=0.04)
    gates = judge(plan.gates, {"verdicts": unused}).tables["gates"]
    assert dict(gates[["concept", "breached"]].to_numpy()) == {"mark": False, "tiny": True}
