"""An MIT Kerberos KDC of the test's own, on loopback, and a cluster that takes its tickets."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lab.cluster import Cluster
from lab.system import free_ports, serving

NAME = "LAB.TEST"


class Realm(contextlib.ExitStack):
    """`config` is its krb5.conf: give it to Java with `java_flag`, and to others as KRB5_CONFIG."""

    def __enter__(self) -> Realm:
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="lab-kdc-")))
        self.config = self.dir / "krb5.conf"
        self.java_flag = f"-Djava.security.krb5.conf={self.config}"
        port = free_ports(1)
        self.config.write_text(f"""
[libdefaults]
default_realm = {NAME}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
[realms]
{NAME} = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = ""
  kdc_tcp_listen = 127.0.0.1:{port}
  database_name = {self.dir}/principals
  key_stash_file = {self.dir}/stash
}}
[logging]
kdc = STDERR
""")
        self._env = os.environ | {"KRB5_CONFIG": str(self.config), "KRB5_KDC_PROFILE": str(self.config),
                                  "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        self._run("kdb5_util", "create", "-s", "-P", "master")
        self.enter_context(serving(["krb5kdc", "-n"], port, self.dir / "log", env=self._env))
        return self

    def keytab(self, principal: str) -> Path:
        """It makes the principal if need be."""
        path = self.dir / f"{principal.replace('/', '-')}.keytab"
        if not path.exists():
            self._run("kadmin.local", "addprinc", "-randkey", principal)
            self._run("kadmin.local", "ktadd", "-k", str(path), principal)
        return path

    def ccache(self, principal: str) -> Path:
        path = self.keytab(principal).with_suffix(".ccache")
        self._run("kinit", "-k", "-t", str(self.keytab(principal)), "-c", str(path), principal)
        return path

    def jaas(self, principal: str) -> str:
        """A value for `sasl.jaas.config`."""
        return ("com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true "
                f'keyTab="{self.keytab(principal)}" principal="{principal}@{NAME}";')

    @contextlib.contextmanager
    def cluster(self) -> Iterator[Cluster]:
        """One broker, whose `entrance` is SASL_PLAINTEXT with GSSAPI, as kafka/localhost."""
        settings = {"sasl.enabled.mechanisms": "GSSAPI", "sasl.kerberos.service.name": "kafka",
                    "listener.name.client.gssapi.sasl.jaas.config": self.jaas("kafka/localhost")}
        with Cluster(security="SASL_PLAINTEXT", settings=settings, java_flags=[self.java_flag]) as cluster:
            yield cluster

    def _run(self, *command: str) -> None:
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
