"""Reads and writes TFLite files."""
