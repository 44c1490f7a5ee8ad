"""From a model file to C: its graph, operators, readers, passes, kernels and references."""
