"""A graph read as a Flax module. With choices, all of its networks share the weights of the largest."""
