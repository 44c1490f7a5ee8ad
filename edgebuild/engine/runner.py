"""doit's runner, with steps judged by content and carried out by workers."""

import contextlib
import gc
import shutil
import time
from collections import deque
from typing import TYPE_CHECKING, Any

from doit.control import ExecNode, TaskDispatcher
from doit.exceptions import BaseFail, TaskFailed, UnmetDependency
from doit.runner import FAILURE, Runner
from doit.task import Task

from edgebuild.engine import outputs, own_tasks
from edgebuild.engine.build import Build, PlannedTask, StageGroup
from edgebuild.engine.lock import BuildLock
from edgebuild.engine.selection import NEEDS_HARDWARE, Request
from edgebuild.errors import EdgebuildError, InputError, describe_os_error
from edgebuild.files import files_below
from edgebuild.project import layout
from edgebuild.report.results import Outcome, Results
from edgebuild.step import Step

if TYPE_CHECKING:
    from edgebuild.engine.execution import Execution
    from edgebuild.engine.work import Work
    from edgebuild.engine.workers.worker import Answer

_IGNORED = "ignored; `doit forget` undoes that"
_STARTS_ITSELF = "it started this doit, and would do so without end; have it name the tasks that it needs"


class StepRunner(Runner):
    """Tasks of the user's own are left to doit's rules, and run in this process."""

    def __init__(
        self, build: Build, lock: BuildLock, request: Request, results: Results, slots: int, *args: Any
    ) -> None:
        super().__init__(*args)
        self._build = build
        self._lock = lock
        self._request = request
        self._results = results
        self._slots = slots
        self._running: dict[str, tuple[ExecNode, Work]] = {}  # or waiting for the cache or a worker
        self._execution: Execution | None = None
        self._reasons: dict[str, str] = {}
        self._causes: dict[str, str] = {}  # skipped task -> the failure behind it
        self._seconds: dict[str, float] = {}
        self._held: set[str] = set()  # out of date, but not asked for

    def run_tasks(self, task_dispatcher: TaskDispatcher) -> None:
        outputs.sweep_staging()
        steps = self._build.plan.steps.values()
        self._build.outputs.restore_all(step for step in steps if not (step.device or step.stage.optional))
        self._build.digests.reuse_answers()  # for as long as every task is up to date
        try:
            if not self._settle_if_idle(task_dispatcher):
                self._dispatch(task_dispatcher)
            if self._execution:
                self._execution.finish()
        except BaseException:
            self._results.complete = False
            raise
        finally:
            self._build.digests.stop_reusing_answers()
            if self._execution:
                self._results.warnings += self._execution.close()
            for name, (_, work) in self._running.items():
                if work.started:
                    self._results.add(
                        Outcome(name, "skipped", time.monotonic() - work.started, "interrupted")
                    )
            outputs.sweep_staging()
            with contextlib.suppress(EdgebuildError):  # only a cache
                self._build.digests.save()

    def _settle_if_idle(self, dispatcher: TaskDispatcher) -> bool:
        """Reports all tasks as fresh if they are, which needs no order and so no dispatcher."""
        if self.always_execute or dispatcher.tasks.keys() - dispatcher.selected_tasks:
            return False
        tasks = [task for task in dispatcher.tasks.values() if not isinstance(task, StageGroup)]
        if not all(map(self._is_plainly_fresh, tasks)):
            return False
        for task in tasks:
            self.reporter.get_status(task)
            self._settle_fresh(task)
        return True

    def _is_plainly_fresh(self, task: Task) -> bool:
        step = task.step if isinstance(task, PlannedTask) else None
        if not step or step.device or step.stage.optional or self.dep_manager.status_is_ignore(task):
            return False
        return not any(self._build.staleness.reasons(step, self._build.record(step.name)))

    def _dispatch(self, dispatcher: TaskDispatcher) -> None:
        ended: deque[ExecNode] = deque()  # not yet told to the dispatcher
        has_more = True
        while True:
            if has_more:
                has_more = self._start_ready_tasks(dispatcher, ended)
            if not self._running:
                return
            ended.extend(self._await_steps())

    def _start_ready_tasks(self, dispatcher: TaskDispatcher, ended: deque[ExecNode]) -> bool:
        """Takes tasks from the dispatcher while there is room. Says whether it may have more later."""
        while not self._stop_running and self._has_room():
            try:
                node = dispatcher.generator.send(ended.popleft() if ended else None)
            except StopIteration:
                return False
            if node == "hold on":
                if not ended:
                    break
                continue
            must_run = self.select_task(node, dispatcher.tasks)
            if node.run_status != "up-to-date":
                self._build.digests.stop_reusing_answers()
            if must_run and not isinstance(node.task, PlannedTask):
                ended.extend(self._await_all_steps())
            if not (must_run and self._start(node)):
                ended.append(node)
        return True

    def _await_steps(self) -> list[ExecNode]:
        """Waits for news of the running steps, and returns those that have ended."""
        assert self._execution is not None
        if self._stop_running:
            self._execution.stop_starting()
        ended = []
        for work, answer in self._execution.wait():
            node, _ = self._running[work.step.name]
            if answer:
                self._collect(node, work, answer)
                ended.append(node)
            del self._running[work.step.name]
        return ended

    def _await_all_steps(self) -> list[ExecNode]:
        """Leaves the build folder at rest, since a task of the user's may start another doit in it."""
        ended = []
        while self._running:
            ended += self._await_steps()
        if self._execution:
            self._execution.finish()
        return ended

    def _has_room(self) -> bool:
        if self._running and self._execution:
            return self._execution.has_room
        return True

    def select_task(self, node: ExecNode, tasks_dict: dict[str, Task]) -> bool:
        """Says whether a task must run. If not, its outcome is settled here."""
        task = node.task
        if isinstance(task, StageGroup):
            self._settle_group(node)
            return False
        if not isinstance(task, PlannedTask):
            return self._select_own(node, tasks_dict)

        self.reporter.get_status(task)
        follows_ignored = node.ignored_deps and len(self._held_before(node)) < len(node.ignored_deps)
        if follows_ignored or self.dep_manager.status_is_ignore(task):
            node.run_status = "ignore"
            self._results.add(Outcome(task.name, "skipped", 0.0, _IGNORED))
            self.reporter.skip_ignore(task)
            return False
        if task.step is None:
            self._fail_broken_case(node)
            return False
        return self._select_step(node, task.step)

    def _settle_group(self, node: ExecNode) -> None:
        if node.bad_deps:
            node.run_status = "failure"
        elif self._held_before(node):
            node.run_status = "ignore"
            self._held.add(node.task.name)
        else:
            node.run_status = "up-to-date"

    def _held_before(self, node: ExecNode) -> list[str]:
        return [before.task.name for before in node.ignored_deps if before.task.name in self._held]

    def _fail_broken_case(self, node: ExecNode) -> None:
        case = self._build.plan.broken[node.task.name]
        for name in self._build.unplanned_of(case.name):
            self._build.outputs.park(name)
        self._handle_task_error(node, TaskFailed(case.problem))

    def _select_step(self, node: ExecNode, step: Step) -> bool:
        obstacle, was_parked = None, False
        if step.device or step.stage.optional:
            obstacle = self._request.holds_back(step)
            was_parked = self._build.outputs.restore(step)
        if was_parked:
            self._build.digests.stop_reusing_answers()
        if node.bad_deps and not step.stage.tolerant and not obstacle:
            self._handle_task_error(node, UnmetDependency(node.bad_deps[0].task.name))
            return False

        record = self._build.record(step.name)
        reason: str | None = "forced with -a"
        if obstacle or not self.always_execute:
            reason = next(self._build.staleness.reasons(step, record), None)
        if (reason and obstacle) or (node.ignored_deps and not step.stage.tolerant):
            self._hold(node, obstacle, hides_result=bool(record) and not was_parked)
            return False
        if reason:
            node.run_status = "run"
            self._reasons[step.name] = reason
            return True
        node.run_status = "up-to-date"
        self._settle_fresh(node.task)
        return False

    def _settle_fresh(self, task: PlannedTask) -> None:
        task.values = record = self._build.record(task.name)
        assert record is not None
        assert task.step is not None
        self._results.add(
            Outcome(task.name, "fresh", 0.0, "up to date", record.get("warnings"), record.get("figures"))
        )
        self._show(task.step)
        self.reporter.skip_uptodate(task)

    def _hold(self, node: ExecNode, obstacle: str | None, hides_result: bool) -> None:
        """Sets aside a step that is out of date but may not run."""
        name = node.task.name
        node.run_status = "ignore"
        self._held.add(name)
        self._build.outputs.park(name)
        if obstacle == NEEDS_HARDWARE:
            self._results.unflashed.append(name)
        if hides_result:
            self._results.warnings.append(f"{name} is out of date, and its result is set aside")

    def _show(self, step: Step) -> None:
        if step.stage.shows and self._request.asks_for(step):
            self._results.pages[step.name] = f"{step.folder}/{step.stage.shows}"

    def _select_own(self, node: ExecNode, tasks_dict: dict[str, Task]) -> bool:
        try:
            selected: bool = super().select_task(node, tasks_dict)
        except OSError as error:  # a folder as file_dep, say
            self._handle_task_error(node, TaskFailed(describe_os_error(error)))
            return False
        if node.run_status == "up-to-date":
            self._results.add(Outcome(node.task.name, "fresh", 0.0, "up to date"))
        elif node.run_status == "ignore":
            held = self._held_before(node)
            reason = f"{held[0]} did not run" if held else _IGNORED
            self._results.add(Outcome(node.task.name, "skipped", 0.0, reason))
        return selected

    def _start(self, node: ExecNode) -> bool:
        """Starts a task. Returns True if it is now under way, False if it has already ended."""
        gc.enable()
        if not isinstance(node.task, PlannedTask):
            self._run_own(node)
            return False
        # Imported here: a run with nothing to do needs no workers.
        from edgebuild.engine.execution import Execution
        from edgebuild.engine.work import Work
        from edgebuild.engine.workers.worker import Order

        step = node.task.step
        assert step is not None
        try:
            if step.problem:
                raise InputError(step.problem)
            before = self._build.staleness.snapshot(step)
            self._build.outputs.claim(step)
            staging = outputs.new_staging_folder()
        except (InputError, OSError) as error:
            message = describe_os_error(error) if isinstance(error, OSError) else str(error)
            self.reporter.execute_task(node.task)
            self._handle_task_error(node, TaskFailed(message))
            return False
        order = Order(
            function=step.stage.function,
            settings=dict(step.settings),
            inputs=before.inputs,
            outputs=step.outputs,
            staging=staging,
            log=layout.log_path(step.name),
            scratch=layout.scratch_folder(step.name),
            explain=step.stage.explain,
            hints=dict(step.hints or {}),
            writes_more=step.stage.writes_more,
            progress=layout.progress_path(step.name),
            keeps_files=self._build.staleness.keeps_files,
            may_pause=not step.device,
        )
        work = Work(step, before, order)
        self._running[step.name] = node, work
        if not self._execution:
            self._execution = Execution(self._build, self._slots, not self.always_execute, self._announce)
        self._execution.submit(work)
        return True

    def _announce(self, work: "Work") -> None:
        self.reporter.execute_task(self._running[work.step.name][0].task)

    def _collect(self, node: ExecNode, work: "Work", answer: "Answer") -> None:
        name, step, error = work.step.name, work.step, answer.error
        self._seconds[name] = seconds = time.monotonic() - work.started if work.started else 0.0
        if not work.started:
            self._announce(work)
        if not error:
            try:
                if step.stage.writes_more:
                    step = step._replace(outputs=tuple(files_below(work.order.out)))
                self._build.outputs.publish(step, work.order.out)
            except OSError as trouble:
                error = describe_os_error(trouble)
        shutil.rmtree(work.order.staging, ignore_errors=True)
        if error:
            self._handle_task_error(node, TaskFailed(error))
            return
        record, unsettled = self._build.staleness.record(
            step, work.before, answer.discovered, answer.read_since_ns
        )
        if answer.warnings:
            record["warnings"] = answer.warnings
        if answer.figures:
            record["figures"] = answer.figures
        node.task.values = record
        warnings = answer.warnings + _describe_unsettled(name, unsettled)
        status = "cached" if work.is_restored else "built"
        self._succeed(node, Outcome(name, status, seconds, self._reasons[name], warnings, answer.figures))
        self._show(step)
        if self._execution and not unsettled:
            self._execution.keep(work, record)

    def _succeed(self, node: ExecNode, outcome: Outcome) -> None:
        # Committed before it is reported, so that no task which was shown as done is ever redone.
        self.dep_manager.save_success(node.task)
        node.run_status = "successful"
        self._results.add(outcome)
        self.reporter.add_success(node.task)

    def _run_own(self, node: ExecNode) -> None:
        task, started = node.task, time.monotonic()
        if task.name in self._lock.callers:
            self._handle_task_error(node, TaskFailed(_STARTS_ITSELF))
            return
        inputs = own_tasks.look_at_inputs(task, self._build.digests)
        with self._lock.lent_to(task.name):
            try:
                failure = self.execute_task(task)
            except SystemExit as stop:
                failure = TaskFailed(f"its action called sys.exit({stop.code!r})")
        self._build.state.refresh()
        self._seconds[task.name] = seconds = time.monotonic() - started
        if not failure:
            task.save_extra_values()
            failure = own_tasks.check_result(task)
        if failure:
            self._handle_task_error(node, failure)
            return
        now = own_tasks.look_at_inputs(task, self._build.digests)
        unsettled = sorted(path for path in inputs if now.get(path) != inputs[path])
        if unsettled:  # doit would record them as they are now; left out, they count as new next time
            self.dep_manager.remove_success(task)
            task.file_dep = task.file_dep.difference(unsettled)
        warnings = _describe_unsettled(task.name, unsettled)
        self._succeed(node, Outcome(task.name, "built", seconds, "out of date by doit's rules", warnings))

    def _handle_task_error(self, node: ExecNode, base_fail: BaseFail) -> None:
        task, name = node.task, node.task.name
        if isinstance(base_fail, UnmetDependency):
            first = node.bad_deps[0].task.name
            self._causes[name] = self._causes.get(first, first)
            self._results.add(
                Outcome(name, "skipped", 0.0, f"{self._causes[name]} failed", cause=self._causes[name])
            )
        else:
            message = base_fail.message.strip()
            if not isinstance(task, PlannedTask):
                captured = "".join((action.out or "") + (action.err or "") for action in task.actions)
                message = f"{base_fail.get_msg().strip()}\n{captured}".strip()
            self._results.add(Outcome(name, "failed", self._seconds.get(name, 0.0), message))
        if not isinstance(task, PlannedTask):
            self.dep_manager.remove_success(task)
        elif task.step:  # a broken case keeps its records, for when its parked outputs return
            self._build.withdraw(task.step)
        node.run_status = "failure"
        self.reporter.add_failure(task, base_fail)
        self.final_result = FAILURE
        if not self.continue_:
            self._stop_running = True


def _describe_unsettled(task: str, paths: list[str]) -> list[str]:
    return [f"{path} changed while {task} ran; run doit again" for path in paths]
