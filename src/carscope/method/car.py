from carscope.probes.car import CAR

__all__ = ["CAR"]
