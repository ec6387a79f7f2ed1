"""The discrete cost model: fuse, tile, allocate and schedule one concrete network."""

from latency.simulator.plan import Plan, simulate

__all__ = ["Plan", "simulate"]
