"""`python -m chd_jax.train`, which is `chd train`."""

import sys

from chd_jax.cli.train import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
