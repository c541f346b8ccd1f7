"""Results and reports made by hand, so that no trainer has to run."""

from dataclasses import replace

from lakit.codec import Party, Transport
from lakit.conformance.cases.check import all_cases
from lakit.conformance.checking import CheckRun
from lakit.conformance.judge.findings import Finding, Moment, Verdict
from lakit.conformance.options import CheckOptions
from lakit.conformance.reports.results import Result
from lakit.conformance.target import Target

HOSTILE = (
    "</pre></dd><script>document.title='owned'</script><img src=x onerror=alert(1)> ]]> &amp; \"' "
    "[bold red]x[/] [/oops] :smile: {{ 7*7 }} \x1b[2J\x00\x07\x9b\ufffe\udcff\u202e Zoë ゲーム"
)
WRONG_ID = Finding("REPLY-ORDER", "network 2", "network 3 came in the place of 2", "the editor crashes")
SLOW_EXIT = Finding("END-STOP", "an exit", "the trainer still runs", "it holds the port")
TIMELINE = (
    Moment(0.5, Party.ENGINE, "config", 4096, until=0.5),
    Moment(0.6, Party.TRAINER, "Ping", count=12, until=1.6),
    Moment(2.5, Party.TRAINER, "network 3", until=2.5),
    Moment(2.5, None, "REPLY-ORDER: network 3 came in the place of 2", until=2.5),
)


def case(id):
    return next(case for case in all_cases() if case.id == id)


def result(id, verdict="pass", transport="socket", **rest):
    rest.setdefault("message", str(rest.get("finding", "")))
    return Result(case(id), Transport(transport), Verdict(verdict), seconds=0.25, **rest)


def check_run(*command, target=None, **options):
    target = target or Target(command or ("./trainer",))
    return CheckRun(target, target.transports, CheckOptions(**options))


def report(*results, command=()):
    run = check_run(*command)
    return replace(run.report(), results=[run.with_rerun("5.7", each) for each in results], seconds=12.5)


def every_verdict():
    return report(
        result("reply.each", timeline=TIMELINE),
        result("reply.each", transport="shm"),
        result("reply.order", "fail", finding=WRONG_ID, output="loss 0.5\nsending 3", timeline=TIMELINE),
        result("stop.playing", "warn", "shm", finding=SLOW_EXIT, evidence=("waited 5 s",)),
        result("stop.waiting", "known-failure", finding=SLOW_EXIT),
        result("socket.second-game", "unsupported", message="it serves one game"),
        result("config.large", "skipped", message="it needs a plain conversation to work"),
        result("config.crlf", "error", message="a fault in lakit: KeyError()", output="Traceback\nKeyError"),
    )


def hostile():
    finding = Finding("REPLY-ORDER", HOSTILE, HOSTILE, HOSTILE)
    texts = {"finding": finding, "output": f"{HOSTILE}\r\n::error::forged", "evidence": (HOSTILE,)}
    results = [
        result("reply.order", "fail", timeline=(Moment(0, Party.TRAINER, HOSTILE),), **texts),
        result("stop.playing", "warn", **texts),
        result("config.large", "skipped", message=HOSTILE),
    ]
    return report(*results, command=("./trainer", HOSTILE))
