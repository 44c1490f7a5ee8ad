"""Judges a device's outputs by the metrics that a case names."""
