"""From a graph to C: fusion, kernels, the arena plan and the call sequence."""
