"""Takes steps from doit and sees each through on the cluster, in a thread of its own.

Dask carries the messages, knows the workers, and keeps builds that share them within their threads and
boards. The worker is chosen here, where it is known which files and tools each has.
"""

import asyncio
import contextlib
import importlib.util
import threading
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from edgebuild.engine import outputs, portable
from edgebuild.engine.build import Build
from edgebuild.engine.cluster.blobs import Blobs
from edgebuild.engine.cluster.remote_workers import (
    DroppedError,
    Need,
    RemoteWorker,
    RemoteWorkers,
    WorkerError,
)
from edgebuild.engine.cluster.step_files import LocalOnlyError, StepFiles, unpack
from edgebuild.engine.inbox import Inbox
from edgebuild.engine.work import Work
from edgebuild.engine.workers.worker import Answer
from edgebuild.errors import EdgebuildError, describe_os_error, first_line
from edgebuild.project.keys.sharing import ClusterSettings

if TYPE_CHECKING:
    from edgebuild.engine.cluster.link import Link

MAX_SETBACKS = 4  # of one step, which may itself be what kills its workers
_SECONDS_BETWEEN_LOOKS = 0.25
_CLOSING_SECONDS = 3


class Listener(NamedTuple):
    """Called in doit's thread."""

    started: Callable[[Work], None]
    ended: Callable[[Work, Answer | None], None]
    returned: Callable[[Work, str], None]  # to be run on this machine, and why


class Cluster:
    def __init__(self, settings: ClusterSettings, build: Build, inbox: Inbox, listener: Listener) -> None:
        self._settings, self._build, self._inbox, self._listener = settings, build, inbox, listener
        self._name = f"the cluster {settings.address}"
        self._needs = sorted({need for step in build.plan.steps.values() for need in portable.needs_of(step)})
        self._workers = RemoteWorkers(self._name, settings.wait)
        self._files = StepFiles(build.digests)
        self._received = Blobs(outputs.new_staging_folder())
        self._link: Link | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._loop.call_soon_threadsafe(self._spawn, self._watch())

    def submit(self, work: Work) -> None:
        names = (portable.EDGEBUILD, *portable.needs_of(work.step))
        need = Need(tuple((name, self._build.toolbox.version(name)) for name in names), work.step.device)
        self._loop.call_soon_threadsafe(self._spawn, self._see_through(work, need))

    def stop_starting(self) -> None:
        self._loop.call_soon_threadsafe(self._workers.close, DroppedError())

    def close(self) -> None:
        """Leaves the cluster. Its workers end the steps that nobody waits for any longer."""
        with contextlib.suppress(Exception):  # the scheduler may be gone
            asyncio.run_coroutine_threadsafe(self._close(), self._loop).result(_CLOSING_SECONDS)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._link:
            await self._link.close()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _watch(self) -> None:
        """Follows the workers as they come and go, for as long as the scheduler answers."""
        if not importlib.util.find_spec("distributed"):
            advice = "needs the extra `cluster`: pip install 'path/to/edgebuild[cluster]'"
            self._workers.close(EdgebuildError(f"{self._name} {advice}"))
            return
        try:
            from edgebuild.engine.cluster.link import Link

            self._link = await Link.open(self._settings.address, self._settings.wait)
            self._workers.open()
            while True:
                self._update_workers(await self._link.threads())
                self._workers.review()
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        except (Exception, asyncio.CancelledError) as error:  # Dask, Tornado and ssl each have their own
            cause = first_line(error.__cause__ or error).rpartition(">: ")[2]  # less the repr of a connection
            self._workers.close(
                EdgebuildError(
                    f"{self._name} {'was lost' if self._link else 'cannot be reached'} "
                    f"({cause}); start its scheduler, or use cluster=off"
                )
            )
            self._update_workers({})

    def _update_workers(self, threads: dict[str, int]) -> None:
        workers = self._workers.by_address
        for address in workers.keys() - threads:
            self._workers.remove(workers[address])
        for address in threads.keys() - workers:
            workers[address] = RemoteWorker(address, threads[address], name=address)
            self._spawn(self._admit(workers[address]))

    async def _admit(self, worker: RemoteWorker) -> None:
        assert self._link
        await self._link.survey(worker, self._needs)
        self._workers.changed()

    async def _see_through(self, work: Work, need: Need) -> None:
        answer = None
        try:
            answer = await self._persist(work, need)
        except LocalOnlyError as reason:
            self._inbox.post(self._listener.returned, work, str(reason))
            return
        except DroppedError:
            pass
        except EdgebuildError as error:
            answer = Answer(str(error))
        except OSError as error:
            answer = Answer(describe_os_error(error))
        except Exception as error:  # doit must not be left waiting
            answer = Answer(
                f"internal error on the way to the cluster: {type(error).__name__}: {first_line(error)}"
            )
        self._inbox.post(self._listener.ended, work, answer)

    async def _persist(self, work: Work, need: Need) -> Answer:
        setbacks: list[str] = []
        is_retry = False
        while len(setbacks) < MAX_SETBACKS:
            sizes = {file.digest: file.size for file in self._files.of(work).values()}
            worker = await self._workers.take(need, sizes, is_urgent=is_retry)
            is_retry = True
            self._inbox.post(self._listener.started, work)
            try:
                if answer := await self._attempt(work, need, worker):
                    return answer
            except WorkerError as error:
                setbacks.append(f"{worker.name}: {error}")
        raise EdgebuildError("\n".join((f"its worker failed {len(setbacks)} times", *setbacks)))

    async def _attempt(self, work: Work, need: Need, worker: RemoteWorker) -> Answer | None:
        """Runs a step on a worker. Returns None if it learnt what may let another attempt succeed."""
        assert self._link
        step, link = work.step, self._link
        try:
            files = self._files.of(work)  # again: it may have waited long
            await link.send(worker, files)
            request = {
                "order": asdict(work.order),
                "files": {path: (file.digest, file.executable) for path, file in files.items()},
                "tools": step.tools,
                "timeout": step.timeout,
            }
            reply = await link.run(worker, step.stage.name, step.device, request)
            if "changed" in reply:  # it will be taken for a new one
                self._workers.remove(worker)
            if "answer" not in reply:
                worker.stored.difference_update(reply.get("lacking", ()))
                raise WorkerError("it lost files" if "lacking" in reply else "it was stopped or changed")
            returned = {digest: size for group in reply["files"].values() for _, digest, size, _ in group}
            worker.stored.update(returned)
            installed = self._compare(reply["installed"], worker, need)
        except WorkerError as error:
            self._workers.blame(worker, str(error))
            raise
        finally:
            self._workers.release(worker, need)
        answer = Answer(**reply["answer"])
        if installed is None or self._files.add_weights(work, answer.wanted, files):
            return None
        await link.fetch(worker, returned, self._received)
        worker.mishaps = 0
        await asyncio.to_thread(unpack, work.order, reply["files"], self._received, worker.name)
        return replace(answer, discovered=answer.discovered + installed, read_since_ns=None)

    def _compare(self, theirs: Sequence[Any], worker: RemoteWorker, need: Need) -> list[str] | None:
        """Returns our copies of the installed files that the step read; None if one differs."""
        paths = []
        for place, digest in theirs:
            path = self._build.toolbox.path(place)
            ours = path and self._build.digests.of(path)
            if not (ours or need.board):  # such as a package that RIOT downloads in its first build
                raise LocalOnlyError(f"{worker.name} read {path or place[1]}, which this machine lacks")
            if not path or ours != digest:
                worker.refusals[need] = f"has another {path or place[1]}"
                self._workers.changed()
                return None
            paths.append(path)
        return paths
