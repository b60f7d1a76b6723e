"""Methods by name or path: running them apart from the caller, and packaging them."""
