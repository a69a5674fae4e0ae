"""The errors that callers are expected to handle."""


class InvalidInputError(ValueError):
    """A value that the cache cannot accept. The message says what to send instead."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field = field
        self.message = message


class UnavailableError(Exception):
    """A model or a store failed, or is too busy. The same call may succeed later."""

    def __init__(self, component: str, message: str) -> None:
        super().__init__(f"{component}: {message}")
        self.component = component


class BusyError(UnavailableError):
    """A model has too much other work to take a call within the request's budget."""


class SetupError(Exception):
    """The service cannot start. The message is for the operator, and says what to do."""
