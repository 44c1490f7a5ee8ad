"""Integer kernels, generated for each layer and core, bit for bit like TFLite Micro."""
