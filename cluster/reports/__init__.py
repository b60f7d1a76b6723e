"""Self-contained HTML reports: `page` builds one from text, tables and the figures of `charts`."""
