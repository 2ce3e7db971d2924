"""`python -m chd_jax.explain`, which is `chd explain`."""

import sys

from chd_jax.cli.explain import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
