"""Fit a device's free constants to timings."""
