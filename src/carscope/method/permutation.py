from carscope.probes.permutation import PermutationResult

__all__ = ["PermutationResult"]
