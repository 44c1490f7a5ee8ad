"""What a model must compute: outside runtimes, probes, and the first layer that differs."""
