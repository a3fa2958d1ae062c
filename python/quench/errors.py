"""What quench raises and warns with."""


class Error(Exception):
    """The base of quench's errors. The message names the thing, the fact and the way out."""


class UsageError(Error, ValueError):
    """An option is wrong, or options contradict each other."""


class InputError(Error, ValueError):
    """An input's name, type, shape or values do not fit the model."""


class ModelError(Error, ValueError):
    """A model or a data file is malformed or damaged."""


class UnsupportedError(Error, NotImplementedError):
    """The model is well formed, but beyond what quench can do."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class CancelledError(Error):
    """A call was cancelled, or passed its deadline."""


class QuenchWarning(UserWarning):
    """The work was done, but perhaps not as the caller expects."""


# In the order of quench::ErrorCode.
BY_CODE = (UsageError, InputError, ModelError, UnsupportedError, FileError, Error, CancelledError)
