"""Typed reading of YAML, and the file formats of other programs that a project may name."""
