"""Models as other libraries hold them, read as the layers of a network."""
