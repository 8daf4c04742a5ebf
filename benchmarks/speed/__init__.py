"""Speed benchmarks of the models, and of each command and its Python counterpart."""
