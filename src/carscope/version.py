"""The version, apart from the public names, which import most of the package."""

__version__ = "0.2.0"
