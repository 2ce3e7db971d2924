"""Joins the processes of several machines into one job, with mutual TLS off loopback."""

import atexit
import contextlib
import ipaddress
import os
import socket
import ssl
from collections.abc import Iterator
from typing import Any

import jax
from absl import flags

from chd_jax.cli.interrupts import INTERRUPTED_STATUS
from chd_jax.errors import InputError
from chd_jax.runtime.devices import wait_for_all

_HEARTBEAT_TIMEOUT_SECONDS = 30
# The arguments of `jax.distributed.initialize`. The first three go together.
_TLS_FLAGS = {
    "mtls_cert_file": "This process's certificate chain, in PEM.",
    "mtls_key_file": "Its private key, in PEM.",
    "mtls_ca_file": "The authorities whose certificates are accepted, in PEM.",
    "mtls_peer_uri_prefix": "Accept peers by this URI prefix, in place of the host name.",
}


def define_process_flags(values: flags.FlagValues) -> None:
    """Defines the flags that join several processes into one job."""
    flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, to use several.", values)
    flags.DEFINE_integer("processes", None, "How many there are.", 1, flag_values=values)
    flags.DEFINE_integer("process", None, "This one's number, from 0.", 0, flag_values=values)
    for name, text in _TLS_FLAGS.items():
        flags.DEFINE_string(name, os.environ.get(f"JAX_{name.upper()}"), text, values)
    flags.DEFINE_bool("trusted_network", False, "Join off loopback without certificates.", values)


@contextlib.contextmanager
def join_cluster(values: flags.FlagValues) -> Iterator[None]:
    """Joins the other processes, if the flags name any, for the length of the block."""
    coordinator, processes, process = values.coordinator, values.processes, values.process
    if (coordinator, processes, process) == (None, None, None):
        yield
        return
    if None in (coordinator, processes, process) or ":" not in coordinator or process >= processes:
        raise InputError("Give --coordinator=HOST:PORT, --processes=N and a --process below N.")
    credentials = _read_credentials(values)
    if not (credentials or values.trusted_network or _is_loopback(coordinator)):
        raise InputError(
            f"Without certificates, any peer that reaches {coordinator} could join. Give "
            "--mtls_cert_file, --mtls_key_file and --mtls_ca_file, or else --trusted_network."
        )
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,  # Not every interface, which is the default.
        heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
        **credentials,
    )
    # After a failure, JAX's own exit handler would wait for processes that are waiting for us.
    leave_at_once = atexit.register(lambda: os._exit(2))
    try:
        # The first exchange has a short deadline, so it comes before any work.
        wait_for_all("joined")
        yield
        wait_for_all("done")
    except KeyboardInterrupt:
        atexit.register(lambda: os._exit(INTERRUPTED_STATUS))
        raise
    except jax.errors.JaxRuntimeError as error:
        raise InputError(
            f"A process failed or was lost ({str(error).splitlines()[0][:120]}). "
            "Start all of them again to resume."
        ) from error
    atexit.unregister(leave_at_once)


def _read_credentials(values: flags.FlagValues) -> dict[str, Any]:
    """Returns the TLS flags that are set. JAX would retry for minutes with a file that is wrong."""
    given: dict[str, Any] = {name: values[name].value for name in _TLS_FLAGS if values[name].value}
    if not given:
        return given
    file_flags = list(_TLS_FLAGS)[:3]
    if missing := [name for name in file_flags if name not in given]:
        raise InputError(f"Mutual TLS also needs --{' and --'.join(missing)}.")
    certificate, key, authorities = (given[name] for name in file_flags)
    try:
        ssl.create_default_context(cafile=authorities).load_cert_chain(certificate, key, "")
    except OSError as error:
        raise InputError(
            f"Cannot load {certificate}, {key} and {authorities}: {error.strerror}. "
            "Give a certificate, its unencrypted key and its authority, all in PEM."
        ) from error
    return given


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        results = socket.getaddrinfo(host, None)
    except socket.gaierror as error:
        raise InputError(
            f"Cannot resolve {host!r}: {error.strerror}. Check --coordinator."
        ) from None
    return all(ipaddress.ip_address(x[4][0]).is_loopback for x in results)
