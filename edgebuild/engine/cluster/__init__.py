"""Steps on a Dask cluster. `agent` and `sandbox` run in its workers, the rest in doit."""
