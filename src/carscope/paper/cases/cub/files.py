"""Finding the birds' files, and their network's pretrained weights."""

from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from carscope.errors import CarscopeError, InputError, first_line
from carscope.paper.archives import files_below
from carscope.paper.downloads import find_file
from carscope.readers.decoding import as_text, split_lines
from carscope.readers.raw_files import SourceFile, SourceFolder, Sources
from carscope.util import progress
from carscope.util.files import is_image

MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "inception_v3": "inception_v3.tv_in1k",
}
INDEXES = ("images.txt", "classes.txt", "image_class_labels.txt", "train_test_split.txt")
BOXES, NAMES = "bounding_boxes.txt", "attributes.txt"
ATTRIBUTES = "attributes/image_attribute_labels.txt"
TABLES = {"class": "*class_concepts*.csv", "image": "*image_attributes*.csv"}
REMEDY = (
    "Download CUB-200-2011 from https://www.vision.caltech.edu/datasets/cub_200_2011/, unpack it, "
    "and point --data at its folder."
)
COPY_AGAIN = "Copy it again from https://www.vision.caltech.edu/datasets/cub_200_2011/."


def locate(
    data: Path | None,
    downloads: Path,
    model: str = "resnet18",
    weights: str = "auto",
    concepts: str = "auto",
    labels: str = "class",
    scenes: str = "none",
) -> Sources:
    if not find_spec("timm"):
        raise CarscopeError("The cub case needs timm. Install carscope[vision].")
    if data is None:
        raise InputError(f"The cub case needs --data. {REMEDY}")
    root = find_file(data, "images.txt", REMEDY).parent.absolute()
    files = {name: root / name for name in INDEXES}
    near = [root, root / "attributes", root / "concepts", root.parent, root.parent / "concepts"]
    optional = {BOXES: [root / BOXES]}
    sources: dict[str, SourceFile | SourceFolder] = {}
    if concepts != "auto":
        sources["concepts"] = SourceFile.at(Path(concepts).expanduser(), "cub.concepts")
    elif (root / ATTRIBUTES).is_file():
        files[ATTRIBUTES] = root / ATTRIBUTES
        files[NAMES] = next((p / NAMES for p in near if (p / NAMES).is_file()), root / NAMES)
    else:
        tables = [path for folder in near for path in sorted(folder.glob(TABLES[labels]))]
        if len(tables := [path for path in tables if path.name[0] != "."]) != 1:
            raise InputError(
                f"{root} has no {ATTRIBUTES}, and {len(tables)} tables named {TABLES[labels]} are "
                "beside it. Name the concepts' table with --set cub.concepts=FILE."
            )
        sources["concepts"] = SourceFile.at(tables[0])
    for name in image_names(SourceFile.at(root / "images.txt")).values():
        optional[f"images/{name}"] = [root / "images" / name]
        optional[mask_of(name)] = [folder / mask_of(name) for folder in (root, root.parent)]
    for name, paths in optional.items():
        if present := next((path for path in paths if path.is_file()), None):
            files[name] = present
    sources["birds"] = SourceFolder(root, {n: SourceFile.at(p) for n, p in files.items()})
    if scenes != "none":
        sources["scenes"] = _scenes(Path(scenes).expanduser())
    if weights != "random":
        path = _downloaded(MODELS[model]) if weights == "auto" else Path(weights).expanduser()
        sources["weights"] = SourceFile.at(path, "cub.weights")
    return sources


def image_names(index: SourceFile) -> dict[int, str]:
    names = {key: name.replace("\\", "/") for key, name in names_by_id(index).items()}
    for name in names.values():
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise InputError(f"{index.path} names {name!r}, outside images/. {COPY_AGAIN}")
    return names


def names_by_id(source: SourceFile) -> dict[int, str]:
    """Read a file whose lines are an id and then the rest."""
    names: dict[int, str] = {}
    for number, line in enumerate(split_lines(as_text(source.read(), source.path)), 1):
        if not (words := line.split()):
            continue
        if not words[0].isdecimal() or len(words) < 2 or int(words[0]) in names:
            raise InputError(
                f"Line {number} of {source.path} is not a new id and then its value. {COPY_AGAIN}"
            )
        names[int(words[0])] = " ".join(words[1:])
    if not names:
        raise InputError(f"{source.path} is empty. {COPY_AGAIN}")
    return names


def numbers_by_id(source: SourceFile, count: int, ids: list[int]) -> list[list[float]]:
    """Read ``count`` numbers for each of ``ids``."""
    lines, numbers = names_by_id(source), []
    for wanted in ids:
        try:
            numbers.append([float(word) for word in lines[wanted].split()])
        except (KeyError, ValueError):
            numbers.append([])
        if len(numbers[-1]) != count:
            raise InputError(
                f"{source.path} lacks {count} number(s) for image {wanted}. {COPY_AGAIN}"
            )
    return numbers


def mask_of(image: str) -> str:
    return f"segmentations/{PurePosixPath(image).with_suffix('.png')}"


def _scenes(folder: Path) -> SourceFolder:
    images = [path for path in files_below(folder, 4) if is_image(path.name)]
    if not images:
        raise InputError(f"{folder} is not a folder with images. Correct cub.scenes.")
    # More would add nothing, and Places365 has millions.
    spread = images[:: -(-len(images) // 2000)]
    return SourceFolder.at(folder, (path.relative_to(folder).as_posix() for path in spread))


def _downloaded(model: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    address = f"timm/{model}", "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(*address), str):
        return Path(cached)
    progress.display().note(f"Downloading {address[0]} from Hugging Face.")
    try:
        return Path(hf_hub_download(*address))
    except Exception as error:  # the hub's, the network's or the disk's
        raise CarscopeError(
            f"Cannot download {address[0]}: {first_line(error):.200}. Check the network, or name "
            "a file of its weights with --set cub.weights=FILE."
        ) from None
