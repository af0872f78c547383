class Error(RuntimeError):
    """The library refused a call or a file. The message names the cause."""
