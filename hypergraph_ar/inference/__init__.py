"""Evaluation, sliding windows, streaming and ONNX export."""
