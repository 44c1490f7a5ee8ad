"""Types, the graph and expressions: what every other part of the compiler speaks in."""
