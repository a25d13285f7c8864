"""The `sailfin` command, which is the native program."""

import os
import signal
import sys

from sailfin._native import find_file


def main() -> None:
    try:
        program = str(find_file("bin/sailfin"))
        # Python ignores these two, and the program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"sailfin: error: {error}")


if __name__ == "__main__":
    main()
