"""Where tasks run: one executor, over threads of this process or a Dask cluster."""
