"""The operators, each defined once."""
