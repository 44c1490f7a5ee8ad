"""Runs a program on one of a cluster's hosts, such as the one that times a model's layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgebuild.pipelines.channel import Channel
from edgebuild.pipelines.hosts import Hosts, download, upload
from edgebuild.project.keys.sharing import ClusterSettings


@dataclass
class RemoteRunner:
    """It uses the first of the `candidates` that is there, and then keeps to that one."""

    candidates: Sequence[str]
    cluster: ClusterSettings
    timeout: float

    @property
    def name(self) -> str:
        return self.candidates[0]

    def run(self, program: Path, reads: Sequence[Path], writes: Sequence[Path]) -> int:
        """Returns the exit status. If that is 0, the files that it `writes` have been brought here."""
        with Hosts(self.candidates, self.cluster, self.timeout, needs_all=False) as hosts:
            (channel,) = hosts.channels.values()
            self.candidates = [channel.name]
            return hosts.call(_run(channel, program, reads, writes))


async def _run(channel: Channel, program: Path, reads: Sequence[Path], writes: Sequence[Path]) -> int:
    for path in (program, *reads):
        await upload(channel, path)
    await channel.ask("launch", name=program.name)
    code = None
    while code is None:
        code = (await channel.ask("await_exit"))["code"]
    for path in () if code else writes:
        await download(channel, path)
    return int(code)
