"""Where the error of an engine comes from: true values put into it (oracles), and false ones (budgets)."""
