"""The exceptions that mean "the user can fix this"."""


class UserError(ValueError):
    """A mistake in the input. The message is one line that names the cause and the way forward.

    >>> import sampling
    >>> sampling.Network.from_seed(7, width=0)
    Traceback (most recent call last):
    sampling.errors.UserError: width 0 is out of range: use 1 to 8,192
    """


class UnfitWorkerError(UserError):
    """The worker cannot do this client's tasks, though another may."""
