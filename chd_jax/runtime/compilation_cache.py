"""JAX's persistent compilation cache, bounded in size and rid of damaged entries."""

import contextlib
import glob
import re
import warnings
from pathlib import Path
from typing import Any

import jax

MAX_BYTES = 2**26
_CACHE_ERROR = r"Error (reading|writing) persistent compilation cache entry for '([^']+)'"


def configure_compilation_cache(directory: Path) -> None:
    """Caches compiled programs in `directory`, unless the user has set up a cache.

    An entry is trusted as code, so `directory` must be the user's own, and never part of a run.
    """
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(OSError):  # Without a home to write to, it only starts slower.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        _delete_entries_on_error(directory)


def _delete_entries_on_error(directory: Path) -> None:
    """JAX only warns of a damaged entry and never replaces it, but it does write a missing one."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not (match := re.match(_CACHE_ERROR, str(message))):
            show_warning(message, *arguments, **keywords)
            return
        # The warning names the program, not the entry, so all of the program's entries go.
        for path in directory.glob(f"{glob.escape(match[2])}-*"):
            with contextlib.suppress(OSError):
                path.unlink()

    warnings.filterwarnings("always", _CACHE_ERROR)
    warnings.showwarning = handle_warning
