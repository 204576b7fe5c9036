"""Exceptions whose message is meant for the user. Commands print it as one line."""


class FlagpostError(Exception):
    """An error that the user can fix."""


class BundleError(FlagpostError):
    """A bundle is missing, damaged or in an unsupported format."""


class PolicyError(FlagpostError):
    """A policy names a category or a language that the bundle does not have."""
