"""True values in place of the engine's own, to find where its error comes from."""
