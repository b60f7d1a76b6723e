"""Code that a submission carries: it runs on Python 3.10 and takes its array library as an argument.

Modules here import only the standard library and each other.
"""
