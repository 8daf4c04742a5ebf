"""Conversion of a directory of files into a store."""
