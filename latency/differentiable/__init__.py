"""The simulator's vectorised JAX twin, for graphs with choices."""

from latency.differentiable.model import Cost, CostModel, cost_model

__all__ = ["Cost", "CostModel", "cost_model"]
