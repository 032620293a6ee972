"""Finding installed fonts for the letters that matplotlib's own lacks, such as Chinese ones."""

from contextlib import suppress
from functools import cache

import matplotlib
from matplotlib import font_manager

BUNDLED = "DejaVu Sans"


def fonts_for(text: str) -> list[str]:
    """List font families that can draw ``text``, in the order in which to try them."""
    families, missing = [BUNDLED], {ord(c) for c in text if c.isprintable()} - _letters_of(BUNDLED)
    # Not matplotlib's list of them, which is cached from before any was installed.
    for file in sorted(font_manager.findSystemFonts()) if missing else []:
        with suppress(OSError, RuntimeError):  # a damaged font, or one of pictures
            font = font_manager.get_font(file)
            if font.scalable and missing & font.get_charmap().keys():
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                missing -= _letters_of(font.family_name)
    return families


def font_file_for(text: str) -> str | None:
    """Find one font that has all the letters of ``text``."""
    letters = {ord(c) for c in text if not c.isspace()}
    for file in [font_manager.findfont(BUNDLED), *sorted(font_manager.findSystemFonts())]:
        with suppress(OSError, RuntimeError):
            if (
                font := font_manager.get_font(file)
            ).scalable and letters <= font.get_charmap().keys():
                return str(file)
    return None


def drawable_letters() -> frozenset[int]:
    return _letters_of(*matplotlib.rcParams["font.family"])


@cache
def _letters_of(*families: str) -> frozenset[int]:
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in families)
    return frozenset(code for file in files for code in font_manager.get_font(file).get_charmap())
