"""Training and sweeping correctors: the jobs around `analytic.training`."""
