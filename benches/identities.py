"""What it costs to keep each client's identity: connections by 1,000 identities, against as many by one.

Each round starts a fresh gapwatch, so every one of the 1,000 certificates is issued within the measurement.
"""

from __future__ import annotations

import ssl
import statistics
import subprocess
from pathlib import Path

from lab.cluster import Cluster
from lab.proxy import Proxy
from lab.raw import Connection
from lab.system import cpu_seconds

IDENTITIES = 1000
ROUNDS = 3


def log_in_as(cluster: Cluster, folder: Path, name: str) -> ssl.SSLContext:
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", f"/CN={name}", "-CA", cluster.ca, "-CAkey", cluster.ca.with_suffix(".key"),
                    "-addext", "basicConstraints=CA:FALSE", "-out", certificate, "-keyout", key],
                   check=True, capture_output=True)
    context = ssl.create_default_context(cafile=cluster.ca)
    context.load_cert_chain(certificate, key)
    return context


def cpu_of(cluster: Cluster, flags: list[str], logins: list[ssl.SSLContext]) -> float:
    with Proxy(cluster, *flags) as proxy:
        before = cpu_seconds(proxy.process.pid)
        for login in logins:
            with Connection(proxy.port, tls=login) as connection:
                connection.greet()
        return cpu_seconds(proxy.process.pid) - before


def main() -> None:
    with Cluster(security="SSL") as cluster:
        one, many = cluster.dir / "one", cluster.dir / "many"
        one.mkdir()
        many.mkdir()
        same = [log_in_as(cluster, one, "app")] * IDENTITIES
        different = [log_in_as(cluster, many, f"app-{number}") for number in range(IDENTITIES)]
        certificate, key = cluster.certificate("gapwatch")
        edge = [*map(str, ("--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", cluster.ca,
                           "--upstream-tls", "--upstream-ca", cluster.ca))]
        signer = ["--upstream-signer-cert", str(cluster.ca),
                  "--upstream-signer-key", str(cluster.ca.with_suffix(".key"))]
        ways = {"an RSA signer": (signer, signer),
                "a folder": (["--upstream-identities", str(one)], ["--upstream-identities", str(many)])}
        for name, (for_one, for_many) in ways.items():
            rounds = [(cpu_of(cluster, edge + for_one, same), cpu_of(cluster, edge + for_many, different))
                      for _ in range(ROUNDS)]
            each = 1000 * statistics.median(first for first, _ in rounds) / IDENTITIES
            ratio = statistics.median(second / first for first, second in rounds)
            print(f"{name:<16}{each:6.2f} CPU-ms a connection by one identity,{ratio:6.2f} x by {IDENTITIES}")


if __name__ == "__main__":
    main()
