"""The log of an editor or a packaged game, read as a stream and cut into Plays.

No line of the plugin's says that a Play begins. One ends when its trainer is stopped, and the next begins
with the first line that is not the aftermath of that, or when something happens that a Play does once.
"""

import codecs
import io
import itertools
import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lakit.codec import Config, Limits, ProtocolError, Release, parse_config
from lakit.inspection.log_messages import ASSERTION, Explanation, explain

MOST_PLAYS = 200
_MOST_PROBLEMS = 20
_LONGEST_LINE = 1 << 16
_LONGEST_QUOTE = 400

_LOG_LINE = re.compile(r"^(?:\[[^\]\n]*\]\[ *\d+\])?Log(?:[A-Z]\w+: | file open)", re.MULTILINE)
_PLUGIN_LINE = re.compile(
    r"(?:\[([^\]]*)\]\[ *(\d+)\])? *LogLearning\w*: (?:(Fatal|Error|Warning|Display|\w*Verbose): )?(.*)"
)
_VERSION = re.compile(r"LogInit: (?:Display: )?Engine Version: (\d+\.\d+(?:\.\d+)?)")
_AFTERMATH = re.compile(
    "Terminating Subprocess|Stopping training|Training has failed|(?:Resetting|Removing) (?:All )?Agent|"
    "Error (?:sending|waiting|receiving)"
)
_NUMBER = r"(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))"
_GATHER = re.compile(rf"(?:Avg Rew Sum: *|^lakit: gather \d+: update \d+, return ){_NUMBER}")
_TRAINER_ERROR = re.compile(r"(?:[\w.]*(?:Error|Exception)|ERROR|CRITICAL|lakit: (?:error|failed)): ")
_TRAINER_WARNING = ("WARNING: ", "Warning: ", "lakit: warning: ")


@dataclass
class Problem:
    """All the lines of one Play that have one explanation."""

    line: int
    text: str
    """That of the first."""
    is_error: bool
    explanation: Explanation | None
    count: int = 1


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

    @property
    def errors(self) -> list[Problem]:
        """In order, except that a mere consequence comes last."""
        errors = [problem for problem in self.problems.values() if problem.is_error]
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

    def __init__(self, chunks: Iterable[bytes], limits: Limits) -> None:
        self.release: str | None = None
        self.plays: deque[Play] = deque(maxlen=MOST_PLAYS)
        self.config_count = 0
        self.last_with_config: Play | None = None
        self.last_with_error: Play | None = None
        self._limits = limits
        self._play: Play | None = None
        self._first_agents: dict[str, str | None] = {}
        """For each manager, the frame in which it gave out the id 0."""
        self._json: list[str] = []
        self._json_size = 0
        for number, line in enumerate(_lines(chunks), 1):
            if "LogLearning" in line and (match := _PLUGIN_LINE.search(line)):
                self._take(number, *match.groups())
            elif "LogInit: " in line and (match := _VERSION.search(line)):
                self.release, self._play = match[1], None
            elif " up for play" in line and "LogWorld: " in line:
                self._play = None
            elif ASSERTION in line:
                self._note(self._play or self._begin(number, None), number, line.strip(), is_error=True)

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
        adds_first = "Adding Agent" in text and text.endswith(" id 0.")
        sends = text.endswith(("Sending config...", "Sending configs..."))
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
        play.agents += "Adding Agent" in text
        play.trains |= sends
        play.stopped |= "Terminating Subprocess" in text or "Stopping training" in text
        if level in ("Fatal", "Error", "Warning"):
            self._note(play, line, text, is_error=level != "Warning")

    def _take_output(self, play: Play, line: int, text: str) -> None:
        if text.removeprefix("INFO: ") == "{":
            self._json, self._json_size = ["{"], 0
        elif self._json and text.startswith((" ", "\t", "}")):
            self._take_json(play, text)
        elif match := _GATHER.search(text):
            play.reward_sums.append(float(match[1]))
        elif _TRAINER_ERROR.match(text):
            self._note(play, line, text, is_error=True, from_trainer=True)
        elif text.startswith(_TRAINER_WARNING):
            self._note(play, line, text, is_error=False, from_trainer=True)

    def _take_json(self, play: Play, text: str) -> None:
        self._json.append(text.strip())
        self._json_size += len(text)
        if text == "}" and '"Networks"' in (whole := "\n".join(self._json)):
            play.config_text, play.trains, self.last_with_config = whole, True, play
            self.config_count += 1
        if text == "}" or self._json_size > self._limits.config_bytes:
            self._json = []

    def _note(self, play: Play, line: int, text: str, *, is_error: bool, from_trainer: bool = False) -> None:
        text = text[:_LONGEST_QUOTE]
        explanation = explain(text, is_traceback=from_trainer and is_error)
        if explanation and explanation.is_error is not None:
            is_error = explanation.is_error
        key = is_error, explanation or re.sub(r"\d+", "", text)
        if key in play.problems:
            play.problems[key].count += 1
        elif sum(p.is_error == is_error for p in play.problems.values()) < _MOST_PROBLEMS:
            play.problems[key] = Problem(line, text, is_error, explanation)
        if is_error:
            self.last_with_error = play


def is_log(head: bytes) -> bool:
    text = head.decode(_encoding(head), "ignore")
    return "\0" not in text and bool(_LOG_LINE.search(text) or _PLUGIN_LINE.search(text))


def _encoding(head: bytes) -> str:
    """The engine writes UTF-8. Windows PowerShell makes UTF-16 of what is redirected."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    chunks = iter(chunks)
    head, rest = next(chunks, b""), ""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(_encoding(head))("replace"), True)
    for chunk in itertools.chain([head], chunks):
        *lines, rest = (rest[:_LONGEST_LINE] + decoder.decode(chunk)).split("\n")
        yield from (line[:_LONGEST_LINE] for line in lines)
    yield rest
