"""The engine, as a submission carries it: it runs on Python 3.10 and takes its array library as an argument.

Modules here import only the standard library, each other and `sampling.portable`.
docs/reference/engine.md defines the notation beside the names.
"""
