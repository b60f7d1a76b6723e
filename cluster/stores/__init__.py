"""Jobs on whole stores: copying, importing, removing and serving."""
