"""From sums, or from imported means, to the values and error bars of a snapshot."""
