"""One document for each result, which is shown as text or as an HTML page."""
