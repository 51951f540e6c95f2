"""The errors that nervure raises. Each is also the built-in exception that Python code expects."""

__all__ = [
    "ArgumentError",
    "BlasError",
    "DTypeError",
    "DeviceError",
    "DistributedError",
    "FileError",
    "HostFallbackWarning",
    "MissingExtraError",
    "MissingFieldError",
    "NervureError",
    "TooLargeError",
    "UnsupportedError",
]


class NervureError(Exception):
    """The base of every error that nervure raises on purpose."""


class ArgumentError(NervureError, ValueError):
    """An argument has a wrong value or shape."""


class BlasError(NervureError, RuntimeError):
    """A BLAS library is missing, or fails its self-check."""


class DTypeError(NervureError, TypeError):
    """An argument has a wrong type, dtype, framework or device."""


class DistributedError(NervureError, RuntimeError):
    """Another rank of the job has died, stalled or failed."""


class DeviceError(ArgumentError, RuntimeError):
    """A GPU is asked for, and there is none of that name."""


class HostFallbackWarning(RuntimeWarning):
    """An op has no GPU form, so its arrays are copied to the host and back. Each op says so once."""


class FileError(NervureError, ValueError):
    """A file is missing, damaged, ambiguous or cannot be written."""


class MissingFieldError(NervureError, KeyError):
    """A graph has no feature of the given name."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes


class MissingExtraError(NervureError, ImportError):
    """A feature needs an optional package that is not installed."""


class TooLargeError(NervureError, MemoryError):
    """A result would not fit in the memory of this machine, or of its GPU."""


class UnsupportedError(NervureError, NotImplementedError):
    """A framework asks for what an op cannot give, such as a forward-mode derivative."""
