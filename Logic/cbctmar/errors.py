"""The two exceptions that callers are meant to catch."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message is one sentence that names the cause."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the work."""
