"""Real servers on loopback: SeaweedFS for S3, and Dask's scheduler and workers."""

import contextlib
import json
import math
import re
import select
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support.project import REPOSITORY, Project, wait_until

HOST = "127.0.0.1"
PROGRAMS = Path(sys.executable).parent


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class S3:
    def __init__(self, folder):
        program = shutil.which("weed") or shutil.which("weed", path=PROGRAMS.parent / "seaweedfs/bin")
        if not program:
            pytest.skip("needs SeaweedFS's `weed` on PATH; `./run test` installs it if micromamba is there")
        options = [
            f"{part}.port{end}" for part in ("s3", "master", "volume", "filer") for end in ("", ".grpc")
        ]
        self._ports = free_ports(len(options))
        self.port = self._ports[0]
        rights = {"writer": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": "for-tests"}], "actions": actions}
            for name, actions in rights.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        with open(folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                [
                    *(
                        program,
                        "server",
                        "-dir=.",
                        f"-ip={HOST}",
                        f"-ip.bind={HOST}",
                        "-s3",
                        "-s3.config=s3.json",
                    ),
                    *("-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none"),
                    *("-master.volumeSizeLimitMB=64", "-volume.max=50", "-volume.minFreeSpace=0"),
                    *(f"-{option}={port}" for option, port in zip(options, self._ports, strict=True)),
                ],
                cwd=folder,
                stdout=log,
                stderr=log,
            )

    def make_bucket(self, name):
        import s3fs

        wait_until(lambda: self._process.poll() is not None or is_listening(self.port))
        system = s3fs.S3FileSystem(
            key="writer",
            secret="for-tests",
            endpoint_url=f"http://{HOST}:{self.port}",
            use_listings_cache=False,
        )
        system.mkdir(name)
        return system

    def stop(self):
        self._process.kill()
        self._process.wait()
        for port in self._ports:
            for file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                file.unlink()


def s3_variables(port, user="writer"):
    return {
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": "for-tests",
        "AWS_EC2_METADATA_DISABLED": "true",
        "FSSPEC_S3_ENDPOINT_URL": f"http://{HOST}:{port}",
    }


class Dask:
    """Each process has a folder of its own, which is a Project only for the sake of its helpers."""

    def __init__(self, folder, protocol="tcp", env=None, network=None):
        self._network = network
        self._folder, self._env, self.machines = folder, env or {}, {}
        (self.port,) = free_ports(1)
        self.address = f"{protocol}://{self._host_of('scheduler')}:{self.port}"
        self._start("scheduler", "scheduler", "--port", self.port, "--protocol", protocol)

    def machine(self, name):
        if name not in self.machines:
            self.machines[name] = Project(self._folder / name)
            self.machines[name].env.update(self._env)
        return self.machines[name]

    def _host_of(self, name):
        return self._network.addresses[name] if self._network else HOST

    def _start(self, name, *words):
        machine = self.machine(name)
        prefix = self._network.entering(name) if self._network else []
        local = ("--host", self._host_of(name), "--no-dashboard", "--dashboard-address", f"{HOST}:0")
        with open(machine / "log", "wb") as log:
            machine.process = subprocess.Popen(
                [*prefix, PROGRAMS / "dask", *map(str, words), *local],
                cwd=machine.folder,
                env=machine.env,
                stdout=log,
                stderr=log,
            )
        return machine

    def add_worker(self, name, *words, threads=1):
        options = ("--name", name, "--nthreads", threads, "--local-directory", "here", "--no-nanny")
        return self._start(name, "worker", self.address, *options, *words)

    def wait_for(self, *names):
        for name in names:
            wait_until(lambda name=name: "Registered to" in (self.machines[name] / "log").read_text())

    def stop(self):
        for machine in self.machines.values():
            machine.stop_all()
            if hasattr(machine, "process"):
                machine.process.wait()


def tls_variables(folder):
    """Runs the docs' commands for a certificate, and returns the variables that they set."""
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/cluster.md").read_text(), re.DOTALL)
    commands = "".join(block for block in blocks if "openssl" in block or "TLS" in block)
    printed = subprocess.check_output(["sh", "-ec", f"{commands}env"], cwd=folder, text=True)
    return dict(line.split("=", 1) for line in printed.splitlines() if line.startswith("DASK_"))


class Meter:
    """A port that passes everything on to another, and counts the bytes. It can slow each upload down."""

    def __init__(self, target, bytes_per_second=math.inf):
        self.up = self.down = 0
        self.bytes_per_second = bytes_per_second
        self._target = target
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection((HOST, self._target)) as far:
            while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                if source is near:
                    self.up += len(data)
                    time.sleep(len(data) / self.bytes_per_second)
                else:
                    self.down += len(data)
                (far if source is near else near).sendall(data)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
