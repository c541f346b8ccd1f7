"""Runs cases against a trainer. Launches go side by side, since most of their time is spent waiting."""

import threading
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait

from threadpoolctl import threadpool_limits

from lakit.codec import Transport
from lakit.conformance.cases.case import Case, Script
from lakit.conformance.cases.catalog.plain import plain
from lakit.conformance.cases.catalog.timing import LONG_S
from lakit.conformance.cases.check import Check, Pair
from lakit.conformance.cases.plan import plan_launches
from lakit.conformance.cases.sharing import TransportRun
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.options import DEFAULT_JOBS
from lakit.conformance.reports.results import FAILED, BaseCase, Result

_EARLY = 6
"""The first launches begin once the plain conversation has had an answer, and the rest wait for its verdict.
This many keep the cores busy, and more would delay the first verdict on a trainer with a basic fault."""


def run_check(
    check: Check,
    on_result: Callable[[Result], object] = lambda result: None,
    *,
    cases: Sequence[Pair] = (),
    on_progress: Callable[[str], object] = lambda line: None,
    on_waiting: Callable[[], object] = lambda: None,
) -> list[Result]:
    """One result for each of `cases`, by default all of the check's, in that order.

    `on_result` gets each as it comes, from one thread at a time. `on_progress` gets a line now and then in a
    long case, on that case's thread. `on_waiting` is called when only the long waits are left, if ever.

    Raises LaunchError for a trainer that cannot be started. Nothing is left running, even after Ctrl-C.
    """
    cases, lock = cases or check.cases, threading.RLock()
    results: dict[tuple[BaseCase, Transport], Result] = {}

    def report(result: Result) -> None:
        result = check.known_failures.apply(check.baseline.apply(result) if check.baseline else result)
        with lock:
            results[result.case, result.transport] = result
            on_result(result)
        if check.options.fail_fast and result.verdict in FAILED:
            stop(f"--fail-fast, after {result.case.id}")

    def stop(reason: str) -> None:
        for run in runs.values():
            run.stop(reason)

    runs = {transport: TransportRun(check, transport, report, on_progress) for transport in check.transports}
    for case, transport in cases:
        if obstacle := _obstacle(check, case):
            report(Result(case, transport, *obstacle))
        else:
            runs[transport].cases.setdefault(case.script, []).append(case)
    jobs = (check.options.jobs or DEFAULT_JOBS) if check.target.command else 1
    # With a real game's networks, idle BLAS threads would spin on the trainers' cores.
    with threadpool_limits(1), ThreadPoolExecutor(jobs, "lakit-check") as pool:
        try:
            launches = {
                pool.submit(run.start, scripts, early=place < _EARLY): scripts
                for place, (run, scripts) in enumerate(_in_order(check, list(runs.values())))
            }
            long = {launch for launch, scripts in launches.items() if _seconds(scripts) >= LONG_S}
            _wait_for(launches.keys(), but=long)
            is_waiting = launches.keys() - long and not all(launch.done() for launch in long)
            if is_waiting and not any(run.is_stopped for run in runs.values()):
                on_waiting()
            _wait_for(long)
        except BaseException:
            stop("the run was interrupted")
            raise
    return [results[pair] for pair in cases]


def _obstacle(check: Check, case: Case) -> tuple[Verdict, str] | None:
    """The verdict on a case that cannot be run with this game or this trainer, and its reason."""
    script = case.script
    if misfit := script.misfit(check.game):
        return Verdict.SKIPPED, misfit
    if (case.needs_process or script.method(check.method) is not check.method) and not check.target.command:
        return Verdict.UNSUPPORTED, "it needs a trainer that lakit launches"
    lack = script.lack(check.target, check.release)
    return (Verdict.UNSUPPORTED, lack) if lack else None


def _in_order(check: Check, runs: Sequence[TransportRun]) -> list[tuple[TransportRun, list[Script]]]:
    """The launches: the plain conversations first, and then the longest. The transports take turns."""
    launches = []
    for run in runs:
        # An attached trainer that refuses by exiting would take the other cases with it.
        last = [script for script in run.cases if script.refusable and not check.target.command]
        planned = plan_launches([script for script in run.cases if script not in last], check.method)
        for rank, scripts in enumerate([*planned, *([script] for script in last)]):
            launches.append(((scripts[0] is not plain, -_seconds(scripts), rank), run, scripts))
    return [(run, scripts) for _, run, scripts in sorted(launches, key=lambda launch: launch[0])]


def _seconds(scripts: Sequence[Script]) -> float:
    return sum(script.seconds for script in scripts)


def _wait_for(futures: Set[Future[None]], but: Set[Future[None]] = frozenset()) -> None:
    """Returns when only those in `but` are left. An exception in any of them is raised at once."""
    pending = set(futures)
    while pending - but:
        done, pending = wait(pending, timeout=0.2)  # on Windows, Ctrl-C cannot break a wait without a timeout
        for future in done:
            future.result()
