"""The name under which both releases pickled a ``Concept``."""

from carscope.concepts.concept import Concept

__all__ = ["Concept"]
