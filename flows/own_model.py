"""Audit a user's model. A notebook and the command line both take this path."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from carscope.flows.analysis import Analysis, analyse
from carscope.gates import Gate
from carscope.intake.audit import Audit
from carscope.intake.identity import behaviour_digest, weights_digest
from carscope.names import escape
from carscope.storage.code_digest import versions
from carscope.storage.keys import Live, key_of
from carscope.tasks.cached import Run
from carscope.tasks.extract import extract
from carscope.tasks.intake import assess_model, stow
from carscope.tasks.resources import plan_resources
from carscope.tasks.stored import FIT_ROWS, LOGITS, SETS, TEST_ROWS, TRUTH, Extracted, shard_names


class Order:
    """An audit with its name and digests. It has slots so that Prefect does not walk the model."""

    __slots__ = ("about", "audit", "gates", "model", "name", "pool", "source", "studies")

    def __init__(
        self,
        audit: Audit,
        name: str,
        studies: Sequence[str],
        command: list[str],
        gates: Sequence[Gate] = (),
    ) -> None:
        self.audit, self.name, self.studies, self.gates = audit, name, studies, gates
        self.source: dict[str, str] = {}  # what a spec calls its model and data
        network, pool = audit.network, audit.pool
        weights = weights_digest(network.module)
        code = behaviour_digest(network, pool.inputs)
        turned = audit.about_model["sequence_first"]
        self.model = Live(network, key_of(weights, code, network.pooling, turned))
        described = [(source.kind, source.features) for source in pool.inputs.sources]
        rows = audit.digests, pool.scored, pool.labels, pool.groups
        self.pool = Live(pool, key_of(rows, pool.classes, described))
        pooling = list(network.pooling.values())
        self.about: dict[str, Any] = {
            "case": f"audit-{escape(name)}",
            "studies": list(studies),
            "command": command,
            "parameters": {**audit.params.flat(), "pooling": pooling},
            "digests": {"examples": self.pool.digest, "weights": weights, "model_code": code},
            "versions": versions(),
        }

    def introduction(self) -> dict[str, Any]:
        return self.about | {"title": self.name, "credit": "", "concepts": self.audit.meanings}

    def for_manifest(self) -> dict[str, Any]:
        return self.about | {"name": self.name, "model": dict(self.audit.about_model)}

    def listings(self) -> dict[str, Any]:
        """Tables that hold file names, which nothing but the output folder may depend on."""
        sets = self.audit.sets
        named = sets.assign(example=[self.audit.pool.inputs.name(row) for row in sets["row"]])
        return {SETS: named, "data_problems.parquet": self.audit.problems.table()}

    def notes(self) -> list[str]:
        return self.audit.problems.notes(named=self.audit.params.show_examples)

    def fingerprint(self) -> str:
        notes = self.notes()
        asked = self.introduction(), self.for_manifest(), self.listings(), self.audit.truth, notes
        registered = self.source["model"].startswith("models:/") and self.source["model"]
        return key_of(self.model, asked, self.gates, registered)


def audit_own_model(run: Run, order: Order) -> Analysis:
    audit, model, pool = order.audit, order.model, order.pool
    scored, layers = audit.pool.scored, audit.params.layers
    others = np.setdiff1d(audit.sets["row"], scored)
    files = {SETS: audit.sets, TRUTH: audit.truth, TEST_ROWS: scored, FIT_ROWS: others}
    drawn = stow(run, "draw concept sets", files)
    plan_resources(run, "check the disk", model, audit.about_model["widths"], drawn)

    # In two parts, so that a new concept does not send the audited examples through again.
    examples = Live(audit.pool, audit.digest(scored))
    parts = [extract(run, "activations (examples)", model, examples, drawn.only(TEST_ROWS), layers)]
    notes, logits = order.notes(), parts[0].only(*shard_names(parts[0], LOGITS))
    summary = assess_model(run, "assess the model", model, pool, logits, audit.about_model, notes)
    if len(others):
        examples, rows = Live(audit.pool, audit.digest(others)), drawn.only(FIT_ROWS)
        parts.append(extract(run, "activations (concept sets)", model, examples, rows, layers))

    inputs = {
        "model": model,
        "pool": pool,
        "truth": drawn.only(TRUTH),
        "sets": drawn.only(SETS),
        "activations": Extracted(parts),
        "featured": (),
        **dict.fromkeys(["recipe", "senn", "contrastive", "scenery"]),  # only a case has these
    }
    background = summary | stow(run, "list the examples", order.listings())
    return analyse(run, inputs, parts, background, order.studies, audit.params, order.gates)
