"""`python -m chd_jax.diff`, which is `chd diff`."""

import sys

from chd_jax.cli.diff import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
