"""Float kernels: described as tensor expressions, then scheduled and lowered by TVM."""
