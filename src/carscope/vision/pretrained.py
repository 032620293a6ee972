"""The general models that a scan of photographs uses, pinned and announced as they download."""

from functools import cache
from typing import Any, NamedTuple

from carscope.errors import InputError, first_line
from carscope.util import progress
from carscope.util.extras import optional_library

WEIGHTS = "model.safetensors"


class Pretrained(NamedTuple):
    name: str
    revision: str
    megabytes: int
    purpose: str

    def why_not_at_hand(self) -> str:
        """Download its weights if need be, and say why if that fails."""
        try:
            optional_library("transformers")
            from huggingface_hub import hf_hub_download, try_to_load_from_cache

            if not try_to_load_from_cache(self.name, WEIGHTS, revision=self.revision):
                progress.display().note(
                    f"Downloading {self.name} ({self.megabytes} MB) from Hugging Face, to "
                    f"{self.purpose}. To do without, set the parameter scan.encoder to model."
                )
                hf_hub_download(self.name, WEIGHTS, revision=self.revision)
        except (OSError, InputError) as error:
            return f"{self.name} could not be loaded: {first_line(error):.150}"
        return ""

    @cache  # noqa: B019 (there are two of these, and they live as long as the process)
    def model(self) -> Any:
        if reason := self.why_not_at_hand():
            raise InputError(reason)
        return self.load(
            optional_library("transformers").AutoModel, attn_implementation="eager"
        ).eval()

    def load(self, kind: Any, **settings: Any) -> Any:
        logging = optional_library("transformers").logging
        level = logging.get_verbosity()
        logging.set_verbosity_error()  # it warns of unused settings in SigLIP's own files
        try:
            return kind.from_pretrained(self.name, revision=self.revision, **settings)
        except (OSError, ImportError) as error:
            raise InputError(f"{self.name} could not be loaded: {first_line(error):.150}") from None
        finally:
            logging.set_verbosity(level)


DINO = Pretrained(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    88,
    "find the images' subjects and objects",
)
SIGLIP = Pretrained(
    "google/siglip-base-patch16-224",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    813,
    "name what was found",
)
