"""What the networks of a space cost, without training any: the cost function, probes for a board, and tables."""
