"""A run's parameters: their defaults, and how files and ``--set`` override them."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from carscope.errors import InputError, unknown


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Whole = Annotated[int, BeforeValidator(_no_booleans)]
Count = Annotated[Whole, Field(ge=1)]
Number = Annotated[float, BeforeValidator(_no_booleans), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


JUDGING = ("usage.smallest_", "usage.level")  # what counts as an effect


class Action(StrEnum):
    """What is done with a user's model."""

    AUDIT = "audit"
    SCAN = "scan"
    REPAIR = "repair"


class ParamGroup(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TrainParams(ParamGroup):
    optimizer: Literal["adam", "sgd"] = "adam"
    epochs: Count = 50
    patience: Count = 10
    batch_size: Count = 120
    learning_rate: Positive = 1e-3
    weight_decay: Annotated[Number, Field(ge=0)] = 1e-5
    validation_fraction: Annotated[Number, Field(ge=0.01, le=0.5)] = 0.1


SetSize = Annotated[Whole, Field(ge=20, le=5000)]


class ConceptParams(ParamGroup):
    size: SetSize = 200
    holdout: Annotated[Whole, Field(ge=10)] = 50
    repeats: Count = 3


class AuditConceptParams(ParamGroup):
    """A user's sets are cross-validated, so they have no hold-out."""

    size: SetSize = 200
    repeats: Count = 3


class CarParams(ParamGroup):
    kernel: Literal["rbf", "linear", "poly", "sigmoid", "matern"] = "rbf"
    C: Positive = 1.0
    gamma: Literal["scale", "median"] | Positive = "scale"


class CavParams(ParamGroup):
    alpha: Positive = 0.01


class DensityParams(ParamGroup):
    trials: Count = 40


class SignificanceParams(ParamGroup):
    probes: Annotated[
        tuple[Literal["car", "cav", "mean"], ...], BeforeValidator(_listed), Field(min_length=1)
    ] = ("car", "cav")
    permutations: Count = 100
    max_permutations: Count = 3200
    folds: Annotated[Whole, Field(ge=2, le=20)] = 5
    level: Annotated[Number, Field(gt=0, lt=1)] = 0.05


class AttributionParams(ParamGroup):
    method: Literal["integrated_gradients", "gradient_shap"] = "integrated_gradients"
    examples: Literal["all", "auto"] | Count = 200
    steps: Annotated[Whole, Field(ge=2)] = 50
    baseline: Literal["auto", "zero", "mean", "blur"] = "auto"
    concepts: Annotated[Names, Field(min_length=1)] = ("auto",)


class TuningParams(ParamGroup):
    enabled: bool = False
    trials: Count = 30


class AdversarialParams(ParamGroup):
    epsilon: Positive = 0.1
    examples: Literal["all", "auto"] | Annotated[Whole, Field(ge=20)] = "auto"
    steps: Count = 20


class SennParams(ParamGroup):
    epochs: Count = 10


class ContrastiveParams(ParamGroup):
    layer: Text = "auto"
    weight: Positive = 1.0
    temperature: Positive = 0.1


class EcgParams(ParamGroup):
    split: Literal["beat", "patient"] = "beat"


class SeerParams(ParamGroup):
    """The names of the SEER table's columns, by their role."""

    age: Text = "auto"
    psa: Text = "auto"
    positive_cores: Text = "auto"
    examined_cores: Text = "auto"
    t_stage: Text = "auto"
    primary: Text = "auto"
    secondary: Text = "auto"
    outcome: Text = "auto"
    survival: Text = "auto"
    patient: Text = "auto"
    event: Text = "auto"  # not a column: the outcome's value for the event


class ShortcutParams(ParamGroup):
    strength: Annotated[Number, Field(ge=0, le=1)] = 1.0


class CubParams(ParamGroup):
    model: Literal["resnet18", "resnet50", "inception_v3"] = "resnet18"
    finetune: bool = False
    weights: Text = "auto"
    concepts: Text = "auto"
    labels: Literal["class", "image"] = "class"
    scenes: Text = "none"


class ImdbParams(ParamGroup):
    glove: Text = "auto"
    poems: Text = "auto"
    words: Text = "auto"


class UsageParams(ParamGroup):
    smallest_effect: Literal["auto"] | Positive = "auto"
    smallest_flipped: Annotated[Number, Field(gt=0, le=1)] = 0.25
    level: Annotated[Number, Field(gt=0, lt=1)] = 0.05
    examples: Literal["all", "auto"] | Annotated[Whole, Field(ge=10)] = "auto"
    controls: bool = True


class ScanParams(ParamGroup):
    edits: Annotated[Whole, Field(ge=200)] = 4000
    findings: Annotated[Whole, Field(ge=1, le=200)] = 12
    encoder: Literal["reference", "model", "pixels"] = "reference"


Loss = Annotated[Number, Field(ge=0, le=1)]


class RepairParams(ParamGroup):
    method: Literal["auto", "head", "finetune"] = "auto"
    trials: Count = 24
    test_fraction: Annotated[Number, Field(ge=0.1, le=0.8)] = 0.2
    balance_classes: Literal["auto"] | bool = "auto"
    max_brier_loss: Loss = 0.01
    max_auc_loss: Loss = 0.02
    max_recall_loss: Loss = 0.1
    max_balanced_loss: Loss = 1.0
    max_accuracy_loss: Loss = 1.0
    scan_edits: Annotated[Whole, Field(ge=0)] = 2000
    layers: Literal["auto"] | Count = "auto"
    epochs: Count = 30
    learning_rate: Literal["auto"] | Positive = "auto"


class SharedParams(ParamGroup):
    seed: Annotated[Whole, Field(ge=0)] = 0
    profile: Literal["quick", "paper"] = "quick"
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    layers: Names = ()
    thorough: bool = False
    show_examples: bool = True
    memory_gb: Annotated[Number, Field(ge=2)] = 4.0
    car: CarParams = CarParams()
    cav: CavParams = CavParams()
    density: DensityParams = DensityParams()
    significance: SignificanceParams = SignificanceParams()
    attribution: AttributionParams = AttributionParams()
    usage: UsageParams = UsageParams()
    tuning: TuningParams = TuningParams()
    adversarial: AdversarialParams = AdversarialParams()

    def flat(self) -> dict[str, Any]:
        return dict(flatten(self.model_dump(mode="json")))


class Params(SharedParams):
    """The parameters of a run on a built-in case."""

    layers: Annotated[Names, Field(min_length=1)]
    train: TrainParams = TrainParams()
    concepts: ConceptParams = ConceptParams()
    senn: SennParams = SennParams()
    contrastive: ContrastiveParams = ContrastiveParams()
    shortcut: ShortcutParams = ShortcutParams()
    ecg: EcgParams = EcgParams()
    seer: SeerParams = SeerParams()
    cub: CubParams = CubParams()
    imdb: ImdbParams = ImdbParams()


class AuditParams(SharedParams):
    """The parameters of an audit, scan or repair of a user's model."""

    examples: Literal["all"] | Count = 1000
    batch_size: Literal["auto"] | Count = "auto"
    concepts: AuditConceptParams = AuditConceptParams()
    scan: ScanParams = ScanParams()
    repair: RepairParams = RepairParams()

    def for_action(self, action: Action) -> dict[str, Any]:
        """Give the parameters that bear on the action, by their dotted keys."""
        flat = self.flat().items()
        if action is Action.AUDIT:
            return {k: v for k, v in flat if not k.startswith(("scan.", "repair."))}
        return {k: v for k, v in flat if "." not in k or k.startswith((f"{action}.", *JUDGING))}


P = TypeVar("P", bound=SharedParams)
CASE_GROUPS = ("shortcut", "ecg", "seer", "cub", "imdb")  # each belongs to one case
AUDIT_DEFAULTS: dict[str, dict[str, Any]] = {
    "quick": {"significance.probes": "car,cav,mean", "attribution.examples": "auto"},
    "paper": {"significance.probes": "car,cav,mean", "examples": "all"},
}
PROFILES: dict[str, dict[str, Any]] = {
    "quick": {},
    "paper": {
        "concepts.repeats": 10,
        "density.trials": 1000,
        "thorough": True,
        "attribution.examples": "all",
        "tuning.trials": 200,
        "adversarial.examples": "all",
        "adversarial.steps": 100,
    },
}


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


KEYS = tuple(Params(layers=("any",)).flat())
AUDIT_KEYS = tuple(AuditParams().flat())
PATH_KEYS = ("cub.weights", "cub.concepts", "cub.scenes", "imdb.glove", "imdb.poems", "imdb.words")
# Their values are names, which may look like numbers or hold a colon.
TEXT_KEYS = (
    *PATH_KEYS,
    "layers",
    "attribution.concepts",
    "contrastive.layer",
    *(f"seer.{role}" for role in SeerParams.model_fields),
)


def check_key(key: str, keys: Sequence[str], where: str) -> None:
    if key in keys:
        return
    if members := [known for known in keys if known.startswith(f"{key}.")]:
        raise InputError(f"{key!r}{where} is a group. Set one of: {', '.join(members)}.")
    raise unknown("parameter", key, keys, where=where)


def collect(
    mapping: Mapping[Any, Any], keys: Sequence[str], where: str, prefix: str = ""
) -> dict[str, Any]:
    """Turn nested or dotted keys into dotted ones, and check that each is among ``keys``."""
    collected: dict[str, Any] = {}
    for name, value in mapping.items():
        key = f"{prefix}{name}"
        is_group = any(known.startswith(f"{key}.") for known in keys)
        if is_group and isinstance(value, Mapping | None):
            given = collect(value or {}, keys, where, f"{key}.")
        else:
            misspelt_group = not prefix and key not in keys and isinstance(value, Mapping) and value
            check_key(f"{key}.{next(iter(value))}" if misspelt_group else key, keys, where)
            given = {key: value}
        if twice := collected.keys() & given.keys():
            raise InputError(f"{min(twice)} is set twice{where}. Keep one.")
        collected |= given
    return collected


def resolve(
    overrides: Mapping[str, Any],
    layers: tuple[str, ...],
    case_defaults: Mapping[str, Mapping[str, Any]],
) -> Params:
    params = _resolve(Params, overrides, case_defaults, {"layers": layers})
    for layer in params.layers:
        if layer not in layers:
            raise unknown("layer", layer, layers)
    # Studies take the last layer for the deepest.
    return params.model_copy(update={"layers": tuple(n for n in layers if n in params.layers)})


def resolve_audit(overrides: Mapping[str, Any]) -> AuditParams:
    return _resolve(AuditParams, overrides, AUDIT_DEFAULTS, {})


def _resolve(
    kind: type[P],
    overrides: Mapping[str, Any],
    by_profile: Mapping[str, Mapping[str, Any]],
    nested: dict[str, Any],
) -> P:
    """Lay the profile, ``by_profile`` and ``overrides`` over the defaults, skipping any None."""
    chosen = {key: value for key, value in overrides.items() if value is not None}
    profile = chosen.get("profile", "quick")
    if not isinstance(profile, str) or profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    for key, value in {**PROFILES[profile], **by_profile.get(profile, {}), **chosen}.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return kind.model_validate(nested)
    except ValidationError as error:
        raise _explain(error) from None


def _explain(error: ValidationError) -> InputError:
    def key_of(problem: Any) -> str:
        path = ".".join(map(str, problem["loc"][:2]))
        return path if path in (*KEYS, *AUDIT_KEYS) else str(problem["loc"][0])

    first = error.errors()[0]
    # A value that may be a word or a number fails once for each.
    problems = [
        p for p in error.errors() if key_of(p) == key_of(first) and p["input"] == first["input"]
    ]
    demands = [p["msg"].removeprefix("Value error, ") for p in problems]
    demand = ", or ".join(dict.fromkeys(text[0].lower() + text[1:] for text in demands))
    return InputError(f"Parameter {key_of(first)} cannot be {first['input']!r}: {demand}.")


def as_text(value: Any) -> str:
    """Write a parameter's value as ``--set`` takes it."""
    return ",".join(value) if isinstance(value, list) else str(value)
