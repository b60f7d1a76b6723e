"""Fitting the engine's constants, and its head, by gradient through the torch back end."""
