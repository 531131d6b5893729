class Error(Exception):
    """Bad usage, bad input or a run that could not finish: what makes the command exit 2."""

    __module__ = "kvstress"
