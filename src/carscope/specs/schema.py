"""The keys of a spec. ``python -m carscope.specs.schema`` prints their JSON Schema."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from carscope.errors import InputError, unknown
from carscope.specs.document import read_document

FORMAT_VERSION = 1


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Word = BeforeValidator(_lowered)
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[
    str, BeforeValidator(lambda value: value, json_schema_input_type=str | float | bool)
]
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=Name | list[Name])]
Numbers = Annotated[
    list[Annotated[float, Field(allow_inf_nan=False)]],
    BeforeValidator(_as_list, json_schema_input_type=float | list[float]),
]
Pooling = Annotated[Literal["auto", "none", "mean", "max", "first", "last", "masked_mean"], Word]


class SpecSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        by_name = {}
        for key, value in given.items():
            if (name := key.strip().lower()) not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
            if name in by_name:
                raise ValueError(f"{name!r} is set twice. Keep one.")
            by_name[name] = value
        return {name: value for name, value in by_name.items() if value is not None}

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name)]


class Preprocessing(SpecSection):
    size: (
        Annotated[
            list[Annotated[int, Field(ge=1, le=16384)]],
            Field(min_length=1, max_length=2),
            BeforeValidator(_as_list, json_schema_input_type=int | list[int]),
        ]
        | None
    ) = None
    """One number resizes the shorter side and crops the centre. Two are height and width."""
    mean: Numbers | None = None
    """Subtracted from pixels that run from 0 to 1, by channel, or from a table's columns."""
    std: Numbers | None = None
    """Divides them after that."""
    tokenizer: Text | None = None
    """A Hugging Face tokenizer's name or folder."""
    language: Text | None = None
    """What a multilingual speech model hears, such as en."""


class ModelSpec(SpecSection):
    factory: Text | None = None
    """file.py:function or module:function, which returns the model."""
    torchvision: Text | None = None
    timm: Text | None = None
    huggingface: Text | None = None
    """A model's name on the Hub, or its folder."""
    saved: Text | None = None
    """A whole model: an ONNX, skops or pickle file, or an MLflow model's folder or URI."""
    arguments: dict[str, Any] = {}
    """Keyword arguments for whatever builds the model."""
    weights: Text | None = None
    """A safetensors or PyTorch file, or an MLflow models:/ or runs:/ URI."""
    allow_pickle: bool = False
    """Load files that can run code. Only for files that you trust."""
    files: Names = []
    """More files or folders that the model's code reads. They count in keys, and are deployed."""
    preprocess: Text | Preprocessing | None = None
    """file.py:function, from one image or a batch of anything else to the model's input."""
    classes: Names = []
    """The names of the outputs, in order."""
    task: Annotated[Literal["auto", "classification", "multilabel", "regression"], Word] = "auto"
    returns: Annotated[Literal["auto", "logits", "probabilities"], Word] = "auto"
    output: Name = ""
    """The key or position of the predictions, if the model returns several tensors."""
    sequence_first: bool = False
    """The model takes (time, examples, ...)."""
    choices: Names | None = None
    """For a language model, the continuations to compare. Quote any leading space."""
    chat: bool | None = None
    """Whether prompts go through the chat template. By default, if there is one."""
    token: Names = []
    """Words at whose last token the layers are read."""
    score: Text | Annotated[dict[str, Names], Field(min_length=1, max_length=1)] | None = None
    """file.py:function, or tokens, detections, counts or pixels with classes: {tokens: [PER]}."""

    @property
    def stored_at(self) -> str:
        return self.saved or self.weights or ""

    @model_validator(mode="after")
    def _one_builder(self) -> Self:
        if len(self._given("factory", "torchvision", "timm", "huggingface", "saved")) != 1:
            raise ValueError(
                "Give exactly one of factory, torchvision, timm, huggingface and saved."
            )
        if self.saved and self._given("weights", "arguments"):
            raise ValueError("A saved model is whole. Leave out weights and arguments.")
        return self


class ReadOptions(SpecSection):
    """Arguments of pandas' reader, where its defaults do not suit the table."""

    names: Names = []
    """The columns of a file that has no header."""
    skipinitialspace: bool = False
    """Drop the spaces that follow a delimiter."""
    na_values: Names = []
    """More cells that count as empty, such as '?'."""
    keep_default_na: bool = True
    """Whether NA, None, null and the like count as empty."""
    dtype: dict[str, Text] = {}
    """Types by column, such as {zip: str, site: category}."""


class DataSpec(SpecSection):
    table: Text | None = None
    """A CSV, TSV, Parquet, JSON or xlsx file. Beside series, it holds their labels and groups."""
    images: Text | None = None
    """A folder. Beside table, it is where the table's file names are."""
    audio: Text | None = None
    """The same for WAV and FLAC files."""
    text: Text | None = None
    """A file with one example a line, or a folder with one a file."""
    series: Text | None = None
    """An npy or npz file with one example a row."""
    input: Names = []
    """The column of file names or text, the feature columns in order, or an npz file's arrays."""
    label: Names = []
    """The column of labels, or one for each output. 'none' ignores a folder's subfolders."""
    group: Name | None = None
    """The column that says which examples are related, such as a patient's id."""
    subject: Names = []
    """Each image's subject: four columns (left, top, right, bottom), or a folder of masks."""
    encoding: Text | None = None
    """Of text that is not UTF-8 and has no byte order mark, such as cp1252."""
    decimal: Literal[".", ","] | None = None
    read: ReadOptions = ReadOptions()
    bit_depth: Annotated[int, Field(ge=8, le=16)] | None = None
    """How many bits of a 16-bit image are used."""
    sample_rate: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """What audio is resampled to, in Hz. A Hugging Face processor has its own."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        files = self._given("images", "audio", "text", "series")
        if len(files) > 1 or not (files or self.table) or (self.text and self.table):
            raise ValueError("Give one of table, images, audio, text and series.")
        return self


class ConceptSpec(SpecSection):
    positives: Text | list[Name] | None = None
    """A folder or file like the data's, or a list of files or sentences."""
    negatives: Text | list[Name] | None = None
    paired: bool = False
    """Each positive is a negative with the concept added: the same file name, or the same row."""
    column: Name | None = None
    """A column of 1 and 0, or yes and no."""
    category: Name | None = None
    """A column with several values, such as a site. The verdict is on their spread."""
    where: Annotated[str, Field(min_length=1, max_length=10_000)] | None = None
    """A condition on the table's columns, such as age >= 70."""

    edit: (
        Text
        | Annotated[dict[str, dict[str, Any] | Names | None], Field(min_length=1, max_length=1)]
        | None
    ) = None
    """One of carscope.edits, with any arguments, as in {jpeg: {quality: 20}} or {column: site}."""
    add: Text | None = None
    """file.py:function, which takes one example and returns it with the concept."""
    remove: Text | None = None
    """The same, to return it without the concept."""
    scan: Text | None = None
    """A scan's output folder, or its runs:/ URI."""
    finding: Text | None = None
    """The name of one of that scan's findings."""
    causes_label: bool | None = None
    """Whether having the concept changes the true label. The default judges that from the data."""

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        ways = self._given("positives", "column", "category", "where", "edit", "scan")
        ways += self._given("add", "remove")[:1]
        if len(ways) != 1:
            raise ValueError(
                "Give exactly one of positives, column, category, where, edit, scan, and add or "
                "remove."
            )
        if bool(self.scan) != bool(self.finding):
            raise ValueError("scan and finding go together. Give both.")
        if not self.positives and self._given("negatives", "paired"):
            raise ValueError(f"negatives and paired go with positives, not with {ways[0]}.")
        return self


class GateSpec(SpecSection):
    concept: Name | None = None
    """With max_change or max_flipped, the default is every concept."""
    must_be: Annotated[Literal["not_used", "used", "present"], Word] | None = None
    layer: Name | None = None
    """Where the concept must be present. The default is the deepest of the spec's layers."""
    max_change: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The most that the effect on any class may differ from the baseline's."""
    max_flipped: Annotated[float, Field(gt=0, le=1)] | None = None
    """The largest share of predictions that an edited or paired concept may flip."""
    max_findings: Annotated[int, Field(ge=0)] | None = None
    """For a scan: how many confirmed findings may be neither expected nor in any baseline."""
    max_suspects: Annotated[int, Field(ge=0)] | None = None
    """The same for the findings whose role is suspect, confirmed or not."""
    max_weak_spots: Annotated[int, Field(ge=0)] | None = None
    """The same for the slices on which the model is clearly worse."""
    baseline: Text | None = None
    """An output folder, runs:/ID, or a models:/ URI that this audit has judged as a deployment."""
    allow_cannot_tell: bool = False

    @property
    def counted(self) -> str:
        """What it limits among a scan's results, or nothing if it is about an audit."""
        keys = ("findings", "suspects", "weak_spots")
        return next((key for key in keys if getattr(self, f"max_{key}") is not None), "")

    @model_validator(mode="after")
    def _one_demand(self) -> Self:
        if self.counted:
            if others := self.model_fields_set - {key := f"max_{self.counted}", "baseline"}:
                raise ValueError(f"{key} goes only with baseline. Remove {min(others)}.")
            return self
        if self._given("must_be", "max_flipped", "max_change", "baseline") not in (
            ["must_be"],
            ["max_flipped"],
            ["max_change", "baseline"],
        ):
            raise ValueError(
                "Give either must_be, or max_change and baseline, or max_flipped, or max_findings, "
                "max_suspects or max_weak_spots."
            )
        if self.must_be and self.concept is None:
            raise ValueError("must_be needs a concept.")
        if self.layer is not None and self.must_be != "present":
            raise ValueError(
                "layer goes only with 'must_be: present'. Use is judged for the model."
            )
        return self


class RepairSpec(SpecSection):
    concepts: Names = []
    """Those to remove. The default is all. The others are only measured."""
    register_as: Text | None = None
    """A name in MLflow's registry, under which a repair that passes becomes a new version."""
    check: Text | None = None
    """A second labelled data set, in a folder or file like the data's, to test the repair on."""


class Spec(SpecSection):
    """A carscope audit. Paths are relative to the spec's own file."""

    version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    name: Name | None = None
    """The report's title. The default is the file's name."""
    model: ModelSpec
    data: DataSpec
    layers: Names = []
    """From 'carscope layers'. The default is a spread over depth."""
    pooling: Pooling | dict[str, Pooling] = "auto"
    concepts: dict[str, ConceptSpec] = {}
    gates: list[GateSpec] = []
    """Demands on the findings. A breach ends the run with exit status 3."""
    expected: Names = []
    """A scan's findings that are fair cues: their names, or their words, columns or edits."""
    protected: Names = []
    """For a scan: columns that are protected attributes, besides those that it recognises."""
    families: dict[str, Names] = {}
    """For a scan: lists of words that should not matter. A ready family's name adds to that."""
    vocabulary: Names = []
    """For a scan: more phrases to name the regions of photographs by."""
    repair: RepairSpec = RepairSpec()
    studies: Names = []
    seed: Annotated[int, Field(ge=0)] | None = None
    params: dict[str, Any] = {}
    """Any parameter, by its nested or dotted key."""


def read_spec(path: Path) -> Spec:
    document = read_document(path)
    version = str(document.get("version"))
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise InputError(f"{path} is a version {version} spec. Upgrade carscope to read it.")
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        # Of a union's failures, the one that got furthest is the one that was meant.
        problems = [p for p in error.errors() if p["loc"][:1] == error.errors()[0]["loc"][:1]]
        problem = max(problems, key=lambda p: (len(p["loc"]), p["type"] == "value_error"))
        steps = [str(s + 1 if isinstance(s, int) else s) for s in problem["loc"]]
        place = ".".join(s for s in steps if "[" not in s and s not in ("constrained-str", "str"))
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "missing":
            message = "It is missing. 'carscope init' writes an example"
        elif problem["type"] == "model_type":
            message = f"It must hold 'key: value' lines, not {problem['input']!r:.60}"
        elif problem["type"] != "value_error":
            message += f", not {problem['input']!r:.60}"
        raise InputError(f"In {path}{f', at {place}' if place else ''}: {message}.") from None


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Spec.model_json_schema(), indent=1)


if __name__ == "__main__":
    print(json_schema())
