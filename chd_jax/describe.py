"""`python -m chd_jax.describe`, which is `chd describe`."""

import sys

from chd_jax.cli.describe import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
