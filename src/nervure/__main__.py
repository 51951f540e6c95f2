"""`python -m nervure`."""

import sys

from nervure._cli import main

if __name__ == "__main__":
    sys.exit(main())
