"""Comparison, ablation, robustness and fusion experiments."""
