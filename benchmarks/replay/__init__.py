"""Builds one corpus of models with two versions of edgebuild, and compares what they make of it."""
