"""`python -m chd_jax.eval`, which is `chd eval`."""

import sys

from chd_jax.cli.eval import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
