"""Learning from labelled networks: a corrector, or the constants of the engine. This level needs no torch."""
