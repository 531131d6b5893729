"""The command `kvstress`, with Python policies."""

import contextlib
import os
import signal
import sys

from . import _core
from ._loading import session


def main() -> int:
    # As in the plain program, which handles signals itself where there is work to keep.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # What a policy prints must not land among the results.
    with session(), contextlib.redirect_stdout(sys.stderr):
        return _core.main([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
