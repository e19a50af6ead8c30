"""The `cbctmar` command: arguments, progress and exit codes."""
