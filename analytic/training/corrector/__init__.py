"""Training the corrector, a GRU beside the engine. Only `examples` and `sweep` need no torch."""
