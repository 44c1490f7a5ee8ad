"""Readers that translate model files into the graph."""
