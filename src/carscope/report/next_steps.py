"""The lines that a page offers to copy: for a spec, for a shell, or for Python.

Names go in as JSON strings, which are also YAML and Python.
"""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from carscope.effects.judging import USED
from carscope.report.outcomes import outcome_of
from carscope.report.parts import ReportedRun
from carscope.scanning.recipes import EditRecipe

FAIR, TO_REPAIR = "fair", "repair"  # what a reader may decide of a finding
IN_SPECS_FOLDER = "in the spec's folder"
SAME_ARGUMENTS = "Add any other argument that you gave, such as preprocess."
FOR_THE_SPEC = (
    "Lines for the spec. If it has concepts or expected already, add the entries to those."
)
literal = partial(json.dumps, ensure_ascii=False)


@dataclass(frozen=True)
class Piece:
    text: str
    choices: Sequence[str] = ()  # if any, it shows only while one of them is made
    is_path: bool = False  # it follows the page's own folder, in quotes


@dataclass(frozen=True)
class Snippet:
    language: str
    caption: str
    pieces: Sequence[Piece]


def next_steps(subject: ReportedRun) -> list[Snippet]:
    writers = {"audit": _after_audit, "scan": _after_scan, "repair": _after_repair}
    return [*writers[subject.action](subject)] if subject.action in writers else []


def _command(subject: ReportedRun, action: str, *choices: str) -> Piece:
    return Piece(shlex.join(["carscope", action, subject.command[2]]) + "\n", choices)


def _after_audit(subject: ReportedRun) -> Iterator[Snippet]:
    used = [row["concept"] for row in subject.rows("verdicts") if row["verdict"] == USED]
    if not (used and subject.repairable):
        return
    if not subject.command:
        call = (
            f"unwanted = {{name: concepts[name] for name in {literal(used)}}}\n"
            "fixed = carscope.repair(model, inputs, labels, concepts=unwanted)\n"
        )
        caption = f"List the concepts that should not matter, and repair them. {SAME_ARGUMENTS}"
        yield Snippet("python", caption, [Piece(call)])
        return
    caption = "Add this to the spec, with only the concepts that should not matter."
    yield Snippet("yaml", caption, [Piece(f"repair:\n  concepts: {literal(used)}\n")])
    yield Snippet("sh", f"Then repair them, {IN_SPECS_FOLDER}.", [_command(subject, "repair")])


def _after_scan(subject: ReportedRun) -> Iterator[Snippet]:
    if not (rows := subject.rows("findings")):
        return
    unfair, fair = ({f"{choice}-{r['number']}": r for r in rows} for choice in (TO_REPAIR, FAIR))
    pieces = [Piece("concepts:\n", [*unfair])]
    for choice, row in unfair.items():
        pieces += _concept_lines(row, [choice])
    pieces.append(Piece("expected:\n", [*fair]))
    pieces += [Piece(f"  - {literal(row['subject'])}\n", [key]) for key, row in fair.items()]
    yield Snippet("yaml", FOR_THE_SPEC, pieces)
    if subject.command:
        actions = ["audit", "repair"] if subject.repairable else ["audit"]
        caption = (
            f"Then, {IN_SPECS_FOLDER}, audit those to be repaired on all the examples"
            f"{', and repair them' * subject.repairable}."
        )
        yield Snippet("sh", caption, [_command(subject, action, *unfair) for action in actions])
        return
    call = "fixed = carscope.repair" if subject.repairable else "result = carscope.audit"
    end = (
        "]\nunwanted = {name: found.concept(name) for name in names}\n"
        f"{call}(model, inputs, labels, concepts=unwanted)\n"
    )
    names = [Piece(f"    {literal(row['finding'])},\n", [key]) for key, row in unfair.items()]
    yield Snippet(
        "python",
        f"Or in Python, where found is this scan. {SAME_ARGUMENTS}",
        [Piece("names = [\n", [*unfair]), *names, Piece(end, [*unfair])],
    )


def _concept_lines(row: dict[str, Any], choices: list[str]) -> list[Piece]:
    name = literal(row["finding"])
    if row["edit"] and (recipe := EditRecipe.read(row["edit"])).is_public:
        return [Piece(f"  {name}:\n    edit: {recipe.whole().written()}\n", choices)]
    return [
        Piece(f"  {name}:\n    scan: ", choices),
        Piece("", choices, is_path=True),
        Piece(f"\n    finding: {name}\n", choices),
    ]


def _after_repair(subject: ReportedRun) -> Iterator[Snippet]:
    if not subject.model_file:
        return
    path = Piece(f"/{subject.model_file}", is_path=True)
    passed = outcome_of(subject.rows) in ("removed", "not_needed")
    start = "Load the model" if passed else "To inspect the model, which did not pass, load it"
    if subject.model_file.endswith(".skops"):
        opening = "from skops import io\n\nfile = "
        end = "\nmodel = io.load(file, trusted=io.get_untrusted_types(file=file))\n"
        caption = f"{start}. This trusts every type in the file, so use it only on your own."
    else:
        opening = "from safetensors.torch import load_file\n\nmodel.load_state_dict(load_file("
        end, caption = "))\n", f"{start}, into an instance of your own class."
    yield Snippet("python", caption, [Piece(opening), path, Piece(end)])
