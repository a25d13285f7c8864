"""The `sailfin` command, which is the native program."""

import os
import sys

from sailfin._native import find_file


def main() -> None:
    try:
        program = str(find_file("bin/sailfin"))
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"sailfin: error: {error}")


if __name__ == "__main__":
    main()
