"""The log of an editor or a packaged game, read as a stream and cut into Plays.

No line of the plugin's says that a Play begins. One ends when its trainer is stopped, and the next begins
with the first line that is not the aftermath of that, or when something happens that a Play does once.
The console output of a stock trainer that was started by hand reads as a log with only the trainer's lines.
"""

import codecs
import contextlib
import io
import itertools
import re
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from lakit.artifacts import log_messages
from lakit.artifacts.log_messages import CRASH, TRAINER_FAILED, Explanation, explain
from lakit.artifacts.source import Artifact, FoundConfig, Source, fork_of
from lakit.codec import Config, Limits, ProtocolError, Release, parse_config
from lakit.files import text_encoding

MOST_PLAYS = 200
_MOST_PROBLEMS = 20
_LONGEST_LINE = 1 << 16
_LONGEST_QUOTE = 400

_LOG_LINE = re.compile(r"^(?:\[[^\]\n]*\]\[ *\d+\])?Log(?:[A-Z]\w+: | file open)|LogLearning\w{0,30}: ", re.M)
_CONSOLE_LINE = re.compile(r"^INFO: (?:Server listening|Begin Training|\{\r?$|\r?Iter: )", re.M)
_PLUGIN_LINE = re.compile(r"LogLearning\w{0,30}: (?:(Fatal|Error|Warning|Display|\w{0,4}Verbose): )?(.*)")
_STAMP = re.compile(r"\[([^\][]*)\]\[ *(\d+)\] *$")
_VERSION = re.compile(r"LogInit: (?:Display: )?Engine Version: (\d+\.\d+(?:\.\d+)?)")
_CRASH = re.compile(r"Assertion failed:|Fatal error[:!]|Unhandled Exception:")
_AFTERMATH = re.compile(
    "Terminating Subprocess|Stopping training|Training has failed|(?:Resetting|Removing) (?:All )?Agent|"
    "Error (?:sending|waiting|receiving)"
)
_ADDED = re.compile(r"Adding Agent(?:s \[([\d .]*)\]| .* id (\d{1,9})\.$|\b)")
_NUMBER = r"(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))"
_GATHER = re.compile(rf"(?:Avg Rew Sum: *|^lakit: gather \d+: update \d+, return ){_NUMBER}")
_TRAINING_TIME = re.compile(r"Profile\| Training +(\d{1,12})ms")
_TRAINER_ERROR = re.compile(r"(?:[\w.]*(?:Error|Exception)|ERROR|CRITICAL|lakit: (?:error|failed)): ")
_TRAINER_WARNING = ("WARNING: ", "Warning: ", "lakit: warning: ")
_LAKIT_AT_WORK = re.compile(r"lakit: (?:ready|output folder|gather|update|saved|resuming|start a game|game )")


@dataclass
class Problem:
    """All the lines of one Play that have one explanation."""

    line: int
    text: str
    """The first of these lines."""
    is_error: bool
    explanation: Explanation | None = None
    count: int = 1

    def __post_init__(self) -> None:
        self.text = self.text[:_LONGEST_QUOTE]


@dataclass
class Play:
    number: int
    line: int
    time: str | None
    release: str | None
    agents: int = 0
    trains: bool = False
    stopped: bool = False
    config_text: str | None = field(default=None, repr=False)
    reward_sums: "array[float]" = field(default_factory=lambda: array("d"), repr=False)
    """The mean of each gather's episodes."""
    problems: dict[object, Problem] = field(default_factory=dict)
    last_words: Problem | None = None
    """The reference trainer's last line, unless that is one of its routine ones."""
    lakit_has_started: bool = False
    repeated_ids: list[int] = field(default_factory=list)
    training_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=3))
    """How long the trainer took over each of its last buffers."""
    pushed_at: str | None = None

    @property
    def errors(self) -> list[Problem]:
        """In order, except that a mere consequence comes last."""
        errors = [problem for problem in self.problems.values() if problem.is_error]
        codes = {problem.explanation.code for problem in errors if problem.explanation}
        # lakit says why it fails just before it exits, which the game sees as one of these.
        has_exited = codes & {"unexpected", "no-connection"} or (codes and not self.lakit_has_started)
        if self.last_words and has_exited:
            errors.insert(0, self.last_words)
        return sorted(errors, key=lambda p: bool(p.explanation and p.explanation.is_consequence))

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems.values() if not problem.is_error]

    def config(self, limits: Limits, release: Release | None = None) -> Config | None:
        try:
            return None if self.config_text is None else parse_config(self.config_text, limits, release)
        except ProtocolError as error:
            raise ProtocolError(f"the config of Play {self.number} cannot be read: {error}") from None


class EditorLog:
    """Memory holds the last `MOST_PLAYS` Plays, and eight bytes for each of their gathers."""

    def __init__(self, chunks: Iterable[bytes], limits: Limits, *, is_console: bool = False) -> None:
        self.release: str | None = None
        self.plays: deque[Play] = deque(maxlen=MOST_PLAYS)
        self.config_count = 0
        self.last_with_config: Play | None = None
        self.last_with_error: Play | None = None
        self.limits, self.is_console = limits, is_console
        self._play: Play | None = None
        self._first_agents: dict[str, str | None] = {}
        """For each manager, the frame in which it gave out the id 0."""
        self._json: list[str] = []
        self._json_size = 0
        for number, line in enumerate(_lines(chunks), 1):
            if match := _PLUGIN_LINE.search(line):
                stamp = _STAMP.search(line, 0, match.start())
                self._take(number, stamp and stamp[1], stamp and stamp[2], match[1], match[2])
            elif match := _VERSION.search(line):
                self.release, self._play = match[1], None
            elif " up for play" in line and "LogWorld: " in line:
                self._play = None
            elif match := log_messages.ASSERTIONS.search(line) or _CRASH.search(line):
                self._take_crash(number, line[match.start() :].strip())
            elif is_console or line.startswith("Iter: "):  # a carriage return parts that from its prefix
                is_next = line.startswith("INFO: {") and self.plays and self.plays[-1].config_text
                play = self.plays[-1] if self.plays and not is_next else self._begin(number, None)
                self._take_output(play, number, line.rstrip())

    def _begin(self, line: int, time: str | None) -> Play:
        self._play = Play(self.plays[-1].number + 1 if self.plays else 1, line, time, self.release)
        self.plays.append(self._play)
        self._first_agents, self._json = {}, []
        return self._play

    def _take(self, line: int, time: str | None, frame: str | None, level: str | None, text: str) -> None:
        play, text = self._play, text.rstrip()
        if text.startswith("Subprocess:"):  # a trainer's output may be read long after it was written
            self._take_output(self.plays[-1] if self.plays else self._begin(line, time), line, text[12:])
            return
        owner = text.partition(": ")[0]
        added, ids = _agents_added(text[:_LONGEST_QUOTE])
        adds_first = ids[:1] == [0]
        # A socket logs this a second time, without an owner.
        sends = text.endswith((": Sending config...", ": Sending configs..."))
        if (
            play is None
            or (play.stopped and not _AFTERMATH.search(text))
            or (sends and play.trains)
            or (adds_first and self._first_agents.get(owner, frame) != frame)
        ):
            play = self._begin(line, time)
        if adds_first and len(self._first_agents) < _MOST_PROBLEMS:
            self._first_agents[owner] = frame
        elif "Removing A" in text:
            self._first_agents.pop(owner, None)
        play.agents += added
        play.repeated_ids = play.repeated_ids or [n for n, count in Counter(ids).items() if count > 1]
        play.trains |= sends or text == "Sending config..."
        play.stopped |= "Terminating Subprocess" in text or "Stopping training" in text
        if "Pushing Experience" in text:
            play.pushed_at = time
        if level in ("Fatal", "Error", "Warning"):
            self._note(play, Problem(line, text, is_error=level != "Warning"), time)

    def _take_output(self, play: Play, line: int, text: str) -> None:
        problem = None
        if _TRAINER_ERROR.match(text):
            problem = Problem(line, text, True, TRAINER_FAILED)
        elif text.startswith(_TRAINER_WARNING):
            problem = Problem(line, text, False)
        if text.startswith("lakit: "):
            is_routine = bool(_LAKIT_AT_WORK.match(text))
            play.lakit_has_started |= is_routine
            play.last_words = None if is_routine or problem else Problem(line, text, True, TRAINER_FAILED)
        if text.removeprefix("INFO: ") == "{":
            self._json, self._json_size = ["{"], 0
        elif self._json and text.startswith((" ", "\t", "}")):
            self._take_json(play, text)
        elif match := _GATHER.search(text):
            play.reward_sums.append(float(match[1]))
        elif match := _TRAINING_TIME.search(text):
            play.training_seconds.append(int(match[1]) / 1000)
        elif problem:
            self._note(play, problem, None)

    def _take_json(self, play: Play, text: str) -> None:
        self._json.append(text.strip())
        self._json_size += len(text)
        if text == "}" and '"Networks"' in (whole := "\n".join(self._json)):
            play.config_text, play.trains, self.last_with_config = whole, True, play
            self.config_count += 1
        if text == "}" or self._json_size > self.limits.config_bytes:
            self._json = []

    def _take_crash(self, line: int, text: str) -> None:
        """The engine reports a crash several times, and an assertion's own words after its condition."""
        play = self._play or self._begin(line, None)
        if (earlier := play.problems.get(CRASH)) is None or earlier.explanation is CRASH:
            known = explain(text) if log_messages.ASSERTIONS.search(text) else None
            if known or not earlier:
                explanation = self._particular(known, play, text, None) if known else CRASH
                play.problems[CRASH] = Problem(line, text, True, explanation)
        self.last_with_error = play

    def _note(self, play: Play, problem: Problem, time: str | None) -> None:
        known = explain(problem.text) or problem.explanation
        if known and known.is_error is not None:
            problem.is_error = known.is_error
        key = problem.is_error, known or re.sub(r"\d+", "", problem.text)
        if key in play.problems:
            play.problems[key].count += 1
        elif sum(other.is_error == problem.is_error for other in play.problems.values()) < _MOST_PROBLEMS:
            problem.explanation = known and self._particular(known, play, problem.text, time)
            play.problems[key] = problem
        if problem.is_error:
            self.last_with_error = play

    def _particular(self, known: Explanation, play: Play, text: str, time: str | None) -> Explanation:
        """The explanation, with what the Play's earlier lines add to it."""
        if known.code == "timeout" and play.reward_sums:
            waited = _seconds_between(play.pushed_at, time)
            return log_messages.slow_trainer(known, len(play.reward_sums), waited, play.training_seconds)
        if known.code == "still-running" and play.repeated_ids:
            return log_messages.repeated_ids(known, play.repeated_ids)
        if known.code == "not-finite":
            schema = None
            with contextlib.suppress(ProtocolError):
                schema = config.observation_schema if (config := play.config(self.limits)) else None
            return log_messages.not_finite(known, text, schema)
        return known


@dataclass
class LogFile(Artifact):
    log: EditorLog
    fork: Release | None

    def find_config(self) -> FoundConfig | None:
        play = self.log.last_with_config
        if play and (config := play.config(self.log.limits, self.fork)):
            place = f"{self.name}, Play {play.number} at line {play.line}"
            return FoundConfig(config, place, self.log.config_count)
        return None


def is_log(source: Source) -> bool:
    return source.suffix == ".log" or _begins_with(source, _LOG_LINE) or _begins_with(source, _CONSOLE_LINE)


def read_log_file(source: Source) -> LogFile:
    is_engines = _begins_with(source, _LOG_LINE)
    is_console = not is_engines and _begins_with(source, _CONSOLE_LINE)
    log = EditorLog(source.chunks(), source.limits, is_console=is_console)
    if not (log.plays or log.release or is_engines):
        raise ProtocolError("this is no log of an editor or a game; for a run of lakit's, name its folder")
    return LogFile([source.path], "log", log, fork_of(source.release))


def _begins_with(source: Source, line: re.Pattern[str]) -> bool:
    text = source.head.decode(text_encoding(source.head), "ignore")
    return "\0" not in text and bool(line.search(text))


def _agents_added(text: str) -> tuple[int, list[int]]:
    """How many agents a line adds, and the ids that it shows.

    Of more than 16 ids, the engine prints the first eight, and then the last eight backwards.
    """
    if not (match := _ADDED.search(text)):
        return 0, []
    ids = [int(digits) for digits in re.findall(r"\d{1,9}", match[1] or match[2] or "")]
    if match[1] is None:
        return 1, ids
    return max(ids) - min(ids) + 1 if ids and "..." in match[1] else len(ids), ids


def _seconds_between(first: str | None, second: str | None) -> float | None:
    try:
        began, ended = (datetime.strptime(time or "", "%Y.%m.%d-%H.%M.%S:%f") for time in (first, second))
    except ValueError:
        return None
    return (ended - began).total_seconds()


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    chunks = iter(chunks)
    head, rest = next(chunks, b""), ""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(text_encoding(head))("replace"), True)
    for chunk in itertools.chain([head], chunks):
        *lines, rest = (rest[:_LONGEST_LINE] + decoder.decode(chunk)).split("\n")
        yield from map(_plain, lines)
    yield _plain(rest)


def _plain(line: str) -> str:
    """A log that was copied from a web page has no-break spaces."""
    return line[:_LONGEST_LINE].replace("\xa0", " ")
