"""Training the corrector. `recipe`, `split`, `examples`, `results` and `sweep` need no torch."""
