"""Hypergraphs over a layout: the class, its builders and its conversions."""
