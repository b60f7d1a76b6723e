"""Error budgets: how far the final means move when the engine's state is disturbed. They need no truth."""
