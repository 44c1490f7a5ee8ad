"""Cuts a model to what is deployed, by the settings `outputs`, `constants` and `state`, or into parts.

The result is an ordinary model file, so every later stage and every runtime sees the same model.
"""
