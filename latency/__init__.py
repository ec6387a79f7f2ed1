"""What does a network cost? The graph, the simulator, its differentiable twin, tables and calibration."""
