"""`python -m ethos_cp`."""

import sys

from ethos_cp.cli import main

if __name__ == "__main__":
    sys.exit(main())
