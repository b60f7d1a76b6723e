"""From predictions and references to figures with intervals. Nothing here runs an estimator."""
