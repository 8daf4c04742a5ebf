"""File I/O, plotting, logging and device helpers."""
