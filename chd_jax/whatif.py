"""`python -m chd_jax.whatif`, which is `chd whatif`."""

import sys

from chd_jax.cli.whatif import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
