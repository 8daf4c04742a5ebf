"""Explanations of predictions, and hyperedge pruning."""
