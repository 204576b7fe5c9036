"""The errors that store operations raise."""

from flagpost.errors import FlagpostError
from flagpost_stream.errors import UnavailableError


class StoreError(UnavailableError):
    """The store cannot be read or written, most often because the disk is full."""


class NotFoundError(FlagpostError):
    """The requested row does not exist."""


class ConflictError(FlagpostError):
    """The request conflicts with the store's state."""


class ErasedError(FlagpostError):
    """The post was erased or deleted, and must not be stored again."""


class LoginError(FlagpostError):
    """The secret is not valid for a console session."""
