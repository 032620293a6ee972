"""A folder with a mask for each image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from carscope.errors import InputError, UnreadableError
from carscope.readers.images import read_image
from carscope.specs.paths import files_under
from carscope.util.files import is_image
from carscope.util.spelling import folded


@dataclass(frozen=True)
class MaskFiles(Sequence[Any]):
    """Each is read when it is asked for."""

    files: Sequence[Path]

    @classmethod
    def of(cls, folder: Path, images: Sequence[Path]) -> Self:
        """A mask has its image's name, with any extension, and its folder's too if names repeat."""
        if not folder.is_dir():
            raise InputError(f"data.subject is {folder}, which is a file. Name a folder of masks.")
        by_name = defaultdict(list)
        for mask in files_under(folder, is_image)[0]:
            by_name[folded(mask.stem)].append(mask)
        files = []
        for image in images:
            masks = by_name[folded(image.stem)]
            masks = [m for m in masks if m.parent.name == image.parent.name] if masks[1:] else masks
            if len(masks) != 1:
                raise InputError(
                    f"{folder} needs one mask named {image.stem}, for {image}. Add it."
                )
            files += masks
        return cls(files)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, place: Any) -> Any:
        return picture_in(self.files[place])


def picture_in(path: Path) -> Any:
    try:
        return read_image(path, "RGBA", None)
    except UnreadableError as error:
        raise InputError(f"{path} cannot be read. {error}") from None
