"""Runs cases against a trainer. Launches go side by side, since most of their time is spent waiting."""

import threading
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait

from threadpoolctl import threadpool_limits

from lakit.codec import Transport
from lakit.conformance.cases.case import Case, Script
from lakit.conformance.cases.catalog.plain import plain
from lakit.conformance.cases.catalog.timing import LONG_S
from lakit.conformance.cases.check import Check, all_cases
from lakit.conformance.cases.plan import plan_launches
from lakit.conformance.cases.sharing import TransportRun
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.reports.results import BaseCase, Result


def run_check(check: Check, on_result: Callable[[Result], object] = lambda result: None) -> list[Result]:
    """One result for each of `check.selection.cases()`, in that order.

    `on_result` gets each as it comes, from one thread at a time. Raises InputError,
    or LaunchError for a trainer that cannot be started at all. Nothing is left running, also after Ctrl-C.
    """
    chosen = check.selection.cases()
    check.known_failures.check_against(all_cases(check.selection.release))
    run = _Run(check, chosen, on_result)
    # With a real game's networks, idle BLAS threads would spin on the trainers' cores.
    with (
        threadpool_limits(1),
        ThreadPoolExecutor(check.jobs if check.target.command else 1, "lakit-check") as pool,
    ):
        try:
            launches = {pool.submit(each.serve, scripts): scripts for each, scripts in run.plan()}
            long = {launch for launch, scripts in launches.items() if _seconds(scripts) >= LONG_S}
            _wait_for(launches.keys(), but=long)
            if launches.keys() - long and not all(launch.done() for launch in long) and not run.is_stopped:
                check.on_waiting()
            _wait_for(long)
        except BaseException:
            run.stop("the run was interrupted")
            raise
    return [run.results[pair] for pair in chosen]


def _seconds(scripts: Sequence[Script]) -> float:
    return sum(script.seconds for script in scripts)


def _wait_for(futures: Set[Future[None]], but: Set[Future[None]] = frozenset()) -> None:
    """Returns when only those in `but` are left. An exception in any of them is raised at once."""
    pending = set(futures)
    while pending - but:
        done, pending = wait(pending, timeout=0.2)  # on Windows, Ctrl-C cannot break a wait without a timeout
        for future in done:
            future.result()


class _Run:
    def __init__(
        self, check: Check, chosen: list[tuple[Case, Transport]], on_result: Callable[[Result], object]
    ) -> None:
        self.results: dict[tuple[BaseCase, Transport], Result] = {}
        self._check, self._on_result = check, on_result
        self._lock = threading.RLock()
        self.is_stopped = False
        self._transports: list[TransportRun] = []
        cases: dict[Transport, dict[Script, list[Case]]] = {t: {} for t in check.selection.transports}
        for case, transport in chosen:
            borrowed = case.script.method(check.selection.method) is not check.selection.method
            if misfit := case.script.misfit(check.selection.game):
                self._report(Result(case, transport, Verdict.SKIPPED, misfit))
            elif (case.needs_process or borrowed) and not check.target.command:
                self._report(
                    Result(case, transport, Verdict.UNSUPPORTED, "it needs a trainer that lakit launches")
                )
            elif lack := case.script.lack(check.target, check.selection.release):
                self._report(Result(case, transport, Verdict.UNSUPPORTED, lack))
            else:
                cases[transport].setdefault(case.script, []).append(case)
        self._transports = [
            TransportRun(check, transport, own, self._report) for transport, own in cases.items()
        ]

    def plan(self) -> list[tuple[TransportRun, list[Script]]]:
        """The plain conversations come first, and then the longest. The transports take turns."""
        launches = []
        for each in self._transports:
            # An attached trainer that refuses by exiting would take the other cases with it.
            last = [script for script in each.cases if script.refusable and not self._check.target.command]
            others = [script for script in each.cases if script not in last]
            planned = [*plan_launches(others, self._check.selection.method), *([script] for script in last)]
            for rank, scripts in enumerate(planned):
                order = (scripts[0] is not plain, -_seconds(scripts), rank)
                launches.append((order, each, scripts))
        return [(each, scripts) for _, each, scripts in sorted(launches, key=lambda launch: launch[0])]

    def stop(self, reason: str) -> None:
        self.is_stopped = True
        for each in self._transports:
            each.stop(reason)

    def _report(self, result: Result) -> None:
        if self._check.baseline:
            result = self._check.baseline.apply(result)
        result = self._check.known_failures.apply(result)
        with self._lock:
            self.results[result.case, result.transport] = result
            self._on_result(result)
        if self._check.fail_fast and result.verdict in (Verdict.FAIL, Verdict.ERROR) and not self.is_stopped:
            self.stop(f"--fail-fast, after {result.case.id}")
