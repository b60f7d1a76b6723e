"""One module for each command: options in, figures out."""
