"""A bake, from the request to the commits."""
