"""The files that truth is imported from and exported to: a module for each format."""
