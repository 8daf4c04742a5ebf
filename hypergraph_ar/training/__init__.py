"""Training: option resolution, fine-tuning, the Lightning loop and checkpoints."""
