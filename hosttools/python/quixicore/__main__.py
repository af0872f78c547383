"""Starts the `quixi` command that the package holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.environ.setdefault("QUIXICORE_PYTHON", sys.executable)  # for the commands that hand back to us
    program = Path(__file__).parent / "bin" / "quixi"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
