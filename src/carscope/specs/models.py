"""Building a spec's model, with its weights, its preprocessing and the names of its classes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import nn

from carscope.errors import InputError, unknown, user_code
from carscope.specs import schema, weights
from carscope.specs.files_read import recording_reads
from carscope.specs.paths import SpecFolder
from carscope.specs.preprocessing import Preparation
from carscope.specs.user_code import find_function
from carscope.util.names import distinct
from carscope.util.wording import listed

EXTRAS = {"torchvision": "vision", "timm": "vision", "transformers": "text"}
HUB_REMEDY = "Check the name and the network, or use a local copy"


@dataclass
class BuiltModel:
    module: nn.Module
    preprocess: Callable[[Any], Any] | None = None
    classes: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)  # digests


def build_model(settings: schema.ModelSpec, paths: SpecFolder) -> tuple[BuiltModel, Preparation]:
    (builder,) = (build for key, build in _BUILDERS.items() if getattr(settings, key))
    with torch.random.fork_rng(devices=[]), recording_reads() as read:
        torch.manual_seed(0)  # whatever the weights leave random is then the same in every run
        built = builder(settings, paths)
    built.files_read = read if settings.factory else []  # a library's model is in its weights
    if settings.weights:
        if settings.weights.startswith(("models:/", "runs:/")):
            from carscope.tracking.download import download

            path, name = download(settings.weights), settings.weights
        else:
            path = paths.existing(settings.weights, "model.weights")
            name = paths.name(path)
        built.remarks += weights.load_into(built.module, path, name, settings.allow_pickle)
    return built, _preparation(settings, built, paths)


def _from_factory(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    factory = find_function(settings.factory or "", "model.factory", paths)
    if isinstance(factory, nn.Module):
        return BuiltModel(factory)
    with user_code(f"Calling {settings.factory}"):
        module = factory(**settings.arguments)
    if not isinstance(module, nn.Module):
        raise InputError(f"{settings.factory} returns a {type(module).__name__}. Return the model.")
    unloaded = "model.weights is not set, so the model is audited as its factory returns it."
    return BuiltModel(module, remarks=[] if settings.weights else [unloaded])


def _from_torchvision(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    models = _library("torchvision").models
    name, _, version = (settings.torchvision or "").lower().partition(".")
    if name not in (known := models.list_models(models)):
        raise unknown("torchvision model", name, known)
    versions = models.get_model_weights(name).__members__
    if (version := version.upper() or "DEFAULT") not in versions:
        raise unknown("version", version, versions, where=f" of {name}")
    pretrained = None if settings.weights else versions[version]
    with user_code(f"Loading torchvision's {name}", HUB_REMEDY):
        module = models.get_model(name, weights=pretrained, **settings.arguments)
    classes = distinct(pretrained.meta["categories"]) if pretrained else []
    built = BuiltModel(module, versions[version].transforms(), classes)
    if (
        settings.weights
        and hasattr(module, "transform_input")
        and "transform_input" not in settings.arguments
    ):
        built.remarks.append(
            f"{name} was built with transform_input false. If your weights were fine-tuned from "
            "torchvision's, that is wrong, and so is every figure. Set model.arguments."
            "transform_input to true for those, or to false to confirm it."
        )
    return built


def _from_timm(settings: schema.ModelSpec, paths: SpecFolder) -> BuiltModel:
    timm, data = _library("timm"), import_module("timm.data")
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
    transformers, name = _library("transformers"), _hub_name(settings.huggingface or "", paths)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with user_code(f"Loading {settings.huggingface}", HUB_REMEDY):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        sees = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        kind = "AutoModelForImageClassification" if sees else "AutoModelForSequenceClassification"
        module, loading = getattr(transformers, kind).from_pretrained(
            name, output_loading_info=True, **settings.arguments | {"trust_remote_code": False}
        )
        if loading["missing_keys"] and not settings.weights:
            raise InputError(
                f"{settings.huggingface} is not a trained classifier: it has no weights for "
                f"{listed(sorted(loading['missing_keys']), 4)}. Name one that is, or set "
                "model.weights."
            )
        reader = transformers.AutoImageProcessor if sees else transformers.AutoTokenizer
        own = None if settings.preprocess else reader.from_pretrained(name, trust_remote_code=False)
    return BuiltModel(module, own)


_BUILDERS = {
    "factory": _from_factory,
    "torchvision": _from_torchvision,
    "timm": _from_timm,
    "huggingface": _from_huggingface,
}


def _preparation(settings: schema.ModelSpec, built: BuiltModel, paths: SpecFolder) -> Preparation:
    first = next((m for m in built.module.modules() if isinstance(m, nn.Conv2d)), None)
    mode, given = "L" if first and first.in_channels == 1 else "RGB", settings.preprocess
    if given is None:
        return Preparation(built.preprocess, image_mode="RGB" if built.preprocess else mode)
    if isinstance(given, str):
        return Preparation(find_function(given, "model.preprocess", paths), image_mode=mode)
    if given.tokenizer is None:
        return Preparation(None, given, mode)
    tokenizers = _library("transformers").AutoTokenizer
    with user_code(f"Loading {given.tokenizer}", HUB_REMEDY):
        name = _hub_name(given.tokenizer, paths)
        return Preparation(tokenizers.from_pretrained(name, trust_remote_code=False))


def _hub_name(written: str, paths: SpecFolder) -> str:
    return str(paths.path(written)) if paths.path(written).is_dir() else written


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        extra = EXTRAS[name]
        raise InputError(
            f"The spec needs {name}. Install carscope with its [{extra}] extra."
        ) from None
