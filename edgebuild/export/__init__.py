"""Takes a model's C into the user's own build."""
