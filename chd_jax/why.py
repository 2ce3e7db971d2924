"""`python -m chd_jax.why`, which is `chd why`."""

import sys
import types

from chd_jax.attribution.queries import why
from chd_jax.cli.why import main


class _CallableModule(types.ModuleType):
    """Importing this module replaces `chd_jax.why`, which must stay the function as well."""

    __call__ = staticmethod(why)


sys.modules[__name__].__class__ = _CallableModule

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
