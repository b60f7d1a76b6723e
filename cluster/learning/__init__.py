"""`train`, `sweep` and `fit`: the files and the workers around `analytic.training`."""
