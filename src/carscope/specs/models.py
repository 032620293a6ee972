"""Building a spec's model, with its weights, its preprocessing and the names of its classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn

from carscope import scores
from carscope.errors import InputError, unknown, user_code
from carscope.models.estimator import DECIDERS, SCORERS
from carscope.models.settings import ModelSettings
from carscope.specs import schema, weights
from carscope.specs.paths import SpecFolder, files_under
from carscope.specs.preprocessing import Preparation
from carscope.specs.saved_models import load_saved
from carscope.specs.user_code import find_function
from carscope.util.extras import optional_library
from carscope.util.file_reads import model_at_work, recording
from carscope.util.model_files import files_of_model
from carscope.util.names import distinct
from carscope.util.spelling import folded
from carscope.util.wording import listed

HUB_REMEDY = "Check the name and the network, or use a local copy"
READY_SCORES: dict[str, Callable[..., Any]] = {
    "tokens": scores.tokens,
    "detections": scores.detections,
    "counts": partial(scores.detections, count=True),
    "pixels": scores.pixels,
}


@dataclass
class BuiltModel:
    module: Any  # or anything else that predicts
    preprocess: Callable[[Any], Any] | None = None
    classes: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)  # digests


def build_model(settings: schema.ModelSpec, paths: SpecFolder) -> tuple[BuiltModel, Preparation]:
    (builder,) = (build for key, build in _BUILDERS.items() if getattr(settings, key))
    with torch.random.fork_rng(devices=[]), recording(paths.folder) as reads:
        torch.manual_seed(0)  # whatever the weights leave random is then the same in every run
        reads.has_user_model = bool(settings.factory or settings.allow_pickle)
        reads.add(declared_files(settings, paths))
        with model_at_work():
            built = builder(settings, paths)
        built.files_read = reads.for_key() if settings.factory else []  # else, in its weights
    if settings.weights:
        if not isinstance(built.module, nn.Module):
            raise InputError(
                "model.weights is for a PyTorch model. Have the factory load this one's."
            )
        path, name = _fetched(settings.weights, "model.weights", paths)
        built.remarks += weights.load_into(built.module, path, name, settings.allow_pickle)
    return built, _preparation(settings, built, paths)


def declared_files(settings: schema.ModelSpec, paths: SpecFolder) -> Iterator[Path]:
    for written in settings.files:
        path = paths.existing(written, "model.files")
        if path.is_dir():
            yield from files_under(path, lambda name: not name.endswith(".pyc"))[0]
        else:
            yield from files_of_model(path)


def model_settings(spec: schema.Spec, stated: list[str], paths: SpecFolder) -> ModelSettings:
    """``stated`` are the names that the model's library gives its classes."""
    score: Any = spec.model.score
    if isinstance(score, str):
        score = find_function(score, "model.score", paths)
    elif score:
        ((kind, classes),) = score.items()
        if folded(kind) not in READY_SCORES:
            raise unknown("score", kind, READY_SCORES)
        score = READY_SCORES[folded(kind)](*classes)
    shared = {"classes", "task", "returns", "output", "choices", "chat", "token", "sequence_first"}
    return ModelSettings(
        score=score,
        stated_classes=() if spec.model.score else stated,
        label_columns=spec.data.label if spec.data.label[1:] else (),
        **spec.model.model_dump(include=shared),
    )


def _fetched(written: str, what: str, paths: SpecFolder) -> tuple[Path, str]:
    if written.startswith(("models:/", "runs:/")):
        from carscope.tracking.download import download

        return download(written), written
    path = paths.existing(written, what)
    return path, paths.name(path)


def _from_saved(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    path, name = _fetched(settings.saved or "", "model.saved", paths)
    with recording(paths.folder) as reads:
        if reads.has_user_model:  # it may keep any of its files for later
            reads.add(files_of_model(path))
    return BuiltModel(load_saved(path, name, settings.allow_pickle))


def _from_factory(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    factory = find_function(settings.factory or "", "model.factory", paths)
    if isinstance(factory, nn.Module):
        return BuiltModel(factory)
    with user_code(f"Calling {settings.factory}"):
        module = factory(**settings.arguments)
    if not (callable(module) or any(hasattr(module, m) for m in ("run", *SCORERS, *DECIDERS))):
        raise InputError(f"{settings.factory} returns a {type(module).__name__}. Return the model.")
    unloaded = "model.weights is not set, so the model is audited as its factory returns it."
    is_unloaded = isinstance(module, nn.Module) and not settings.weights
    return BuiltModel(module, remarks=[unloaded] * is_unloaded)


def _from_torchvision(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    models = optional_library("torchvision").models
    name, _, version = (settings.torchvision or "").lower().partition(".")
    if name not in (known := models.list_models(models)):
        raise unknown("torchvision model", name, known)
    versions = models.get_model_weights(name).__members__
    if (version := version.upper() or "DEFAULT") not in versions:
        raise unknown("version", version, versions, where=f" of {name}")
    pretrained = None if settings.weights else versions[version]
    with user_code(f"Loading torchvision's {name}", HUB_REMEDY):
        module = models.get_model(name, weights=pretrained, **settings.arguments)
    is_stated = pretrained or "transform_input" in settings.arguments
    if hasattr(module, "transform_input") and not is_stated:
        raise InputError(
            f"{name} may rescale its input, and the weights do not say whether it should. Set "
            "model.arguments.transform_input to true if they were fine-tuned from torchvision's "
            "pretrained model, or else to the value that it was trained with, by default false."
        )
    classes = distinct(pretrained.meta["categories"]) if pretrained else []
    return BuiltModel(module, versions[version].transforms(), classes)


def _from_timm(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    timm, data = optional_library("timm"), import_module("timm.data")
    name = (settings.timm or "").removeprefix("timm/")
    if "/" in name:
        name = name if ":" in name else f"hf-hub:{name}"
    elif not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models())
    with user_code(f"Loading timm's {name}", HUB_REMEDY):
        module = timm.create_model(name, pretrained=not settings.weights, **settings.arguments)
    classes = []
    if not settings.weights:
        if not module.num_classes or module.num_classes != module.pretrained_cfg["num_classes"]:
            raise InputError(
                f"{name} has no trained head of this size. Set model.weights to yours."
            )
        classes = list(module.pretrained_cfg.get("label_names") or [])
        if subset := data.infer_imagenet_subset(module):
            described = data.ImageNetInfo(subset).label_descriptions(detailed=False)
            classes = distinct([names.partition(",")[0] for names in described])
    return BuiltModel(
        module, data.create_transform(**data.resolve_model_data_config(module)), classes
    )


def _from_huggingface(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    transformers = optional_library("transformers")
    name = _hub_name(settings.huggingface or "", paths)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with user_code(f"Loading {settings.huggingface}", HUB_REMEDY):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind, reader = _hub_classes(transformers, config, bool(settings.choices or settings.score))
        module, loading = getattr(transformers, kind).from_pretrained(
            name, output_loading_info=True, **settings.arguments | {"trust_remote_code": False}
        )
        if loading["missing_keys"] and not settings.weights:
            raise InputError(
                f"{settings.huggingface} is not a trained classifier: it has no weights for "
                f"{listed(sorted(loading['missing_keys']), 4)}. Name one that is, or set "
                "model.weights. A language model needs model.choices, and a tagger or a "
                "detector model.score."
            )
        language = getattr(settings.preprocess, "language", None)
        options = {"language": language, "task": "transcribe"} if language else {}
        if settings.preprocess and not language:
            return BuiltModel(module)
        load = getattr(transformers, reader).from_pretrained
        return BuiltModel(module, load(name, trust_remote_code=False, **options))


def _hub_classes(transformers: Any, config: Any, as_published: bool) -> tuple[str, str]:
    """Name the classes of transformers that load the model and its preprocessing."""
    if as_published and config.architectures:
        return config.architectures[0], "AutoProcessor"
    if type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return "AutoModelForImageClassification", "AutoImageProcessor"
    if type(config) in transformers.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING:
        return "AutoModelForAudioClassification", "AutoFeatureExtractor"
    return "AutoModelForSequenceClassification", "AutoTokenizer"


_BUILDERS = {
    "factory": _from_factory,
    "torchvision": _from_torchvision,
    "timm": _from_timm,
    "huggingface": _from_huggingface,
    "saved": _from_saved,
}


def _preparation(settings: schema.ModelSpec, built: BuiltModel, paths: SpecFolder) -> Preparation:
    modules = built.module.modules() if isinstance(built.module, nn.Module) else ()
    first = next((m for m in modules if isinstance(m, nn.Conv2d)), None)
    mode, given = "L" if first and first.in_channels == 1 else "RGB", settings.preprocess
    if given is None or getattr(given, "language", None):
        return Preparation(built.preprocess, image_mode="RGB" if built.preprocess else mode)
    if isinstance(given, str):
        return Preparation(find_function(given, "model.preprocess", paths), image_mode=mode)
    if given.tokenizer is None:
        return Preparation(None, given, mode)
    tokenizers = optional_library("transformers").AutoTokenizer
    with user_code(f"Loading {given.tokenizer}", HUB_REMEDY):
        name = _hub_name(given.tokenizer, paths)
        return Preparation(tokenizers.from_pretrained(name, trust_remote_code=False))


def _hub_name(written: str, paths: SpecFolder) -> str:
    return str(paths.path(written)) if paths.path(written).is_dir() else written
