"""Network namespaces on a bridge, inside a user namespace: they reach each other and nothing else."""

import os
import shutil
import subprocess

import pytest

from tests.support.project import wait_until

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Network:
    """The namespace of the first name holds the bridge."""

    def __init__(self, hub, *others):
        has_tools = all(shutil.which(tool, path=PATH) for tool in ("ip", "tc", "unshare", "nsenter"))
        if not has_tools or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
            pytest.skip("needs iproute2, and the right to make namespaces")
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate((hub, *others), 1)}
        self._holders = {}
        self._hold(hub, "unshare", "-rn")
        self.run(hub, "ip link add wire type bridge")
        for name in others:
            holder = self._hold(name, *self.entering(hub), "unshare", "-n")
            self.run(hub, f"ip link add to-{name} type veth peer name wire netns {holder.pid}")
            self.run(hub, f"ip link set to-{name} master wire up")
        for name, address in self.addresses.items():
            self.run(name, f"ip address add {address}/24 dev wire")
            self.run(name, "ip link set wire up")
            self.run(name, "ip link set lo up")

    def _hold(self, name, *command):
        holder = self._holders[name] = subprocess.Popen([*command, "cat"], stdin=subprocess.PIPE)
        wait_until(lambda: os.readlink(f"/proc/{holder.pid}/exe").endswith("cat"))
        return holder

    def entering(self, name):
        return ["nsenter", "--target", str(self._holders[name].pid), "-U", "-n", "--preserve-credentials"]

    def run(self, name, command):
        subprocess.run([*self.entering(name), *command.split()], check=True, env={**os.environ, "PATH": PATH})

    def slow_down(self, name, bits_per_second):
        self.run(
            name, f"tc qdisc add dev wire root tbf rate {round(bits_per_second)}bit burst 8kb latency 1s"
        )

    def speed_up(self, name):
        self.run(name, "tc qdisc del dev wire root")

    def cut(self, source, target):
        """Sends all that is meant for the target to a card that does not exist."""
        self.run(source, f"ip neigh replace {self.addresses[target]} lladdr 02:00:00:00:00:99 dev wire")

    def mend(self, source, target):
        self.run(source, f"ip neigh del {self.addresses[target]} dev wire")

    def close(self):
        for holder in self._holders.values():
            holder.communicate()
