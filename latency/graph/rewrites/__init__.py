"""Rewrites that keep a graph's function, one to a file. Each takes and returns a graph without choices."""
