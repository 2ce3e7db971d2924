"""Do two hosts give one process's results, and resume after one is killed or cut off?

python -m experiments.hosts --data PATH --prevent MARK

The hosts are two new network namespaces, joined only to each other, with mutual TLS. It needs
Linux, `ip`, `nsenter`, `unshare` and `openssl`, and root, which `unshare --map-root-user` gives.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from experiments.common import build_command

ADDRESSES = "10.77.0.1", "10.77.0.2"
TIMEOUT_SECONDS = 600


def run_tool(*words: object) -> None:
    subprocess.run([*map(str, words)], check=True, capture_output=True)


@contextlib.contextmanager
def create_hosts() -> Iterator[list[list[str]]]:
    """Yields, for each host, the words that run a command there."""
    words = ["unshare", "--net", "--uts", "sh", "-c", "echo; exec cat"]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [stack.enter_context(subprocess.Popen(words, **pipes)) for _ in ADDRESSES]
        for holder in holders:
            holder.stdout.readline()  # The namespaces exist from here on.
        hosts = [["nsenter", "--net", "--uts", f"--target={x.pid}"] for x in holders]
        link = f"ip link add veth0 type veth peer name veth0 netns {holders[1].pid}"
        run_tool(*hosts[0], *link.split())
        for host, address in zip(hosts, ADDRESSES, strict=True):
            # Gloo listens on the address that the host's name resolves to.
            steps = f"hostname {address}", f"ip address add {address}/24 dev veth0"
            for step in (*steps, "ip link set veth0 up", "ip link set lo up"):
                run_tool(*host, *step.split())
        yield hosts


def create_certificate(directory: Path, name: str, address: str = ADDRESSES[0]) -> list[str]:
    """Returns the flags of a new self-signed certificate for the coordinator's `address`."""
    key, certificate = directory / f"{name}.key", directory / f"{name}.pem"
    options = f"-x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName=IP:"
    words = (options + address).split()
    run_tool("openssl", "req", *words, "-keyout", key, "-out", certificate)
    files = {"cert": certificate, "key": key, "ca": certificate}
    return [f"--mtls_{role}_file={path}" for role, path in files.items()]


def start_process(host: list[str], number: int, *command: object) -> subprocess.Popen:
    joint = f"--coordinator={ADDRESSES[0]}:29500", "--processes=2", f"--process={number}"
    words = [*host, *build_command(*command, *joint)]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for_processes(processes: list[subprocess.Popen], succeeds: bool) -> str:
    """Returns what the first process printed."""
    errors = [x.communicate(timeout=TIMEOUT_SECONDS)[1] for x in processes]
    assert all((x.returncode == 0) == succeeds for x in processes), [x[-1500:] for x in errors]
    return errors[0]


def wait_until(condition: Callable[[], bool], process: subprocess.Popen) -> None:
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def check_hosts(hosts: list[list[str]], data: Path, mark: str, scratch: Path) -> None:
    credentials, workdir = create_certificate(scratch, "cluster"), scratch / "joined"
    shared = f"--data={data}", f"--workdir={workdir}"

    def start_both(*command: object) -> list[subprocess.Popen]:
        return [start_process(x, i, *command, *credentials) for i, x in enumerate(hosts)]

    def disconnect_host(processes: list[subprocess.Popen], is_killed: bool) -> None:
        started = time.monotonic()
        if is_killed:
            processes[1].kill()
        else:
            run_tool(*hosts[1], *["ip", "link", "set", "veth0", "down"])
        wait_for_processes(processes, succeeds=False)
        print(f"{is_killed=}: both hosts ended within {time.monotonic() - started:.0f} s")
        run_tool(*hosts[1], *["ip", "link", "set", "veth0", "up"])

    # A peer that trusts the coordinator, but has a certificate of its own, must not join.
    processes = [start_process(hosts[0], 0, "train", *shared, *credentials)]
    unknown = *create_certificate(scratch, "unknown")[:2], credentials[2]
    with start_process(hosts[1], 1, "train", *shared, *unknown) as peer:
        with contextlib.suppress(subprocess.TimeoutExpired):
            peer.communicate(timeout=20)
        peer.kill()
    assert not workdir.exists()
    print("A peer with another authority's certificate did not join")

    processes.append(start_process(hosts[1], 1, "train", *shared, *credentials))
    wait_until(lambda: any(workdir.glob("scratch/model/[0-9]*")), processes[0])
    disconnect_host(processes, is_killed=True)
    assert "resuming from step" in wait_for_processes(start_both("train", *shared), succeeds=True)

    for name, flags in (("why", []), ("whatif", [f"--prevent={mark}"])):
        joined, alone = (scratch / f"{name}-{x}.parquet" for x in ("joined", "alone"))
        command = name, *shared, *flags, f"--output={joined}"
        if name == "why":
            processes = start_both(*command)
            wait_until(lambda: any(scratch.glob(".parts-*/*/0*.parquet")), processes[0])
            disconnect_host(processes, is_killed=False)
        wait_for_processes(start_both(*command), succeeds=True)
        run_tool(*build_command(name, *shared, *flags, f"--output={alone}"))
        assert_frame_equal(pl.read_parquet(joined), pl.read_parquet(alone), check_exact=True)
        print(f"{name}: the table is that of one process")

    run_tool(*build_command("train", f"--data={data}", f"--workdir={scratch / 'alone'}"))
    curves = [
        pl.read_csv(x / "curves.csv")["validation_loss"] for x in (workdir, scratch / "alone")
    ]
    print(
        f"train: the validation losses differ by {(curves[0] - curves[1]).abs().max():.1g} at most"
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--prevent", required=True)
    options = parser.parse_args(argv)
    with create_hosts() as hosts, tempfile.TemporaryDirectory() as scratch:
        check_hosts(hosts, options.data.absolute(), options.prevent, Path(scratch))


if __name__ == "__main__":
    main()
