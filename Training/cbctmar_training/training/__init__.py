"""One training loop, and the tasks and presets that it runs."""
