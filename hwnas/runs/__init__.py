"""A run: its settings, folder, checkpoints, progress and result."""
