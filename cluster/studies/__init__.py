"""Jobs that measure estimators against the truth: score, inject and budget."""
