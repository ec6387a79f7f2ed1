"""Training: the recipe, its compiled steps, and the `train` command."""
