"""Tables, plots and reports of experiments."""
