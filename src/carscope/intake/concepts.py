"""Where users' pickles of ``carscope.Concept`` look for it."""

from carscope.concepts.concept import Concept as Concept
