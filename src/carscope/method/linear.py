from carscope.probes.linear import CAV, MeanDifference

__all__ = ["CAV", "MeanDifference"]
