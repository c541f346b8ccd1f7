"""What the plugin's errors and warnings mean. They are matched loosely, since releases reword them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lakit.codec import ObservationSchema
from lakit.codec.schemas.elements import element_at
from lakit.codec.text import counted

_NO_OPTION = "MaxIdx != INDEX_NONE"
_NOT_FINITE = r"Invalid value (\S{1,60}) found at flat array index (\d{1,12})"
_STILL_RUNNING = "Tried to add experience from episode that is still running"
ASSERTIONS = re.compile("|".join([_NO_OPTION, _NOT_FINITE, _STILL_RUNNING]))
"""These stop the editor, and are not logged under the plugin's name."""


@dataclass(frozen=True, eq=False)
class Explanation:
    code: str
    pattern: str
    cause: str
    cure: str
    is_error: bool | None = None
    """None: as the line's own level says."""
    is_consequence: bool = False
    """It follows from another error, which is the one to read."""


_PACKAGED = "set it in the trainer process's settings"
_SNAPSHOT_PATH = "give the full path of one snapshot file, such as Snapshots/policy_latest.bin"
_CHECK = "run `lakit check` on the trainer"

EXPLANATIONS = (
    Explanation(
        "timeout",
        "Communication timeout",
        "the trainer was silent or did not read, most often because it was still importing",
        "raise Timeout in the communicator's settings, or start the trainer before the game",
    ),
    Explanation(
        "unexpected",
        "Unexpected communication",
        "the trainer has exited, or sent a byte that was not due; after a run that was complete, the game "
        "began again with no trainer",
        f"read the trainer's own output above it; if that shows nothing, {_CHECK}",
    ),
    Explanation(
        "no-connection",
        "Failed to connect to training process",
        "nothing was listening in time",
        "start the trainer first and compare the two ports, or raise Timeout in the communicator's settings",
    ),
    Explanation(
        "no-python",
        "Can't find Python executable",
        "Intermediate/PipInstall is missing, or a packaged build's paths are not set",
        "open the project in the editor once; for a packaged build, set NonEditorIntermediateRelativePath",
    ),
    Explanation(
        "no-plugin-content",
        "Can't find LearningAgents plugin Content",
        "the engine's folder is not where the game looks, as in a packaged build",
        "set NonEditorEngineRelativePath in the trainer process's settings",
    ),
    Explanation(
        "no-module",
        "Can't find custom trainer module",
        "the module's folder does not exist, so nothing was launched",
        "correct the custom trainer module's path; `lakit install` prints the right one",
    ),
    Explanation(
        "packaged-module-path",
        "NonEditorCustomTrainerModulePath.* not set",
        "this is a packaged build without a custom module path, which is harmless with the stock trainer",
        f"to use a trainer module, {_PACKAGED}",
        is_error=False,
    ),
    Explanation(
        "packaged-path",
        r"NonEditor\w+Path.* not set",
        "this is a packaged build, which cannot find the trainer without that path",
        _PACKAGED,
    ),
    Explanation(
        "changed-snapshot",
        "Error receiving network.*(?:Invalid Format|Incorrect buffer size)",
        "the trainer changed a snapshot's header or its length",
        _CHECK,
    ),
    Explanation(
        "empty-snapshot-path",
        r'Failed to load network.*File not found:? *""',
        "the path is empty",
        _SNAPSHOT_PATH,
    ),
    Explanation(
        "missing-snapshot",
        "Failed to load network.*File not found",
        "the path is a folder, or a file that does not exist",
        _SNAPSHOT_PATH,
    ),
    Explanation(
        "no-snapshot",
        "Failed to load network.*Invalid Format",
        "the file is not a snapshot",
        "`lakit inspect` says what it is; load a .bin file from a Snapshots folder",
    ),
    Explanation(
        "outdated-asset",
        "Network Asset provided during Setup is (?:incompatible|incorrect size)",
        "the schema or the network settings have changed since the asset was trained",
        "turn the asset's reinitialise option on, and keep what was learnt with `lakit train --init-from`",
    ),
    Explanation(
        "wrong-snapshot",
        "Network (?:Input|Output) size do(?:es)?n't match",
        "a snapshot of another role or another schema was loaded",
        "`lakit inspect CONFIG SNAPSHOT...` says which role each fits",
    ),
    Explanation(
        "shared-asset",
        "Identical Network Assets given as both",
        "one asset serves two roles",
        "make an asset each for the encoder, the policy, the decoder and the critic",
    ),
    Explanation(
        "uneven-gathering",
        "non-matching iteration numbers",
        "observations, actions, rewards and completions were gathered unequally often, so that agent's "
        "experience is dropped",
        "gather each of them once in every step",
    ),
    Explanation(
        "empty-episode",
        "has completed episode and will be reset but has not generated any experience",
        "the completion is true on an episode's first step",
        "make the reset clear whatever ends an episode",
    ),
    Explanation(
        "invalid-reward",
        "Got invalid reward",
        "a reward is not finite",
        "look for a division by zero, such as by the length of a zero vector",
    ),
    Explanation(
        "no-agents",
        "No agents added to Manager",
        "nothing can be gathered, so the trainer waits for ever",
        "call AddAgent on the manager before training",
    ),
    Explanation(
        "empty-recording",
        "Recording is empty|Recording contains no valid training data|Record has wrong dimensionality",
        "nothing was recorded, or it was recorded under another schema",
        "record again with the present schemas",
    ),
    Explanation(
        "no-option",
        _NO_OPTION,
        "a discrete action had a logit that is not finite, or had every option masked, or all but one",
        "leave at least two options allowed, and check the networks with `lakit inspect`",
    ),
    Explanation(
        "not-finite",
        _NOT_FINITE,
        "a network's input or output was not finite",
        "look for a division by zero in that observation; `lakit inspect` checks the networks' weights",
    ),
    Explanation(
        "still-running",
        _STILL_RUNNING,
        "an agent that had not finished was listed as finished, most likely because two agents have one id",
        "call SetMaxAgentNum only after the manager has been registered with RegisterComponent",
    ),
    Explanation(
        "no-reward",
        "All rewards were zero",
        "the game gave no reward in a whole buffer, so nothing can be learnt from it",
        "check that GatherAgentReward sets its output, and that an untrained agent sometimes earns a reward",
    ),
    Explanation(
        "no-gpu",
        "GPU does not support CUDA",
        "the GPU was asked for and not used",
        "install a CUDA build of torch for the trainer's Python, or set Device to CPU",
        is_error=False,
    ),
    Explanation(
        "failed",
        "Training has failed",
        "this repeats on every frame after an earlier error",
        "mend the first error",
        is_consequence=True,
    ),
)

CRASH = Explanation(
    "crash",
    "",
    "the editor or the game crashed, perhaps in code that has nothing to do with Learning Agents",
    "read the call stack after this line; LoadNetworkFromSnapshot crashes on an asset that was never set up",
)
TRAINER_FAILED = Explanation(
    "trainer-error",
    "",
    "the trainer itself failed",
    "mend what it names; `lakit doctor PROJECT` tries the launch without the editor",
)
_PATTERNS = [(re.compile(entry.pattern, re.IGNORECASE), entry) for entry in EXPLANATIONS]


def explain(text: str) -> Explanation | None:
    return next((entry for pattern, entry in _PATTERNS if pattern.search(text)), None)


def slow_trainer(
    timeout: Explanation, gathers: int, waited: float | None, took: Sequence[float]
) -> Explanation:
    """A timeout that came after some gathers, when the trainer was long past its imports."""
    limit = "timeout" if waited is None else f"{waited:.0f} s timeout"
    cause = f"after {counted(gathers, 'gather')}, the trainer's next update outlasted the {limit}"
    if took:
        cause += f"; the last had taken {_listed([f'{seconds:.1f}' for seconds in took])} s"
    cure = (
        "raise Timeout in the communicator's settings, or shorten the update with a lower IterationsPerGather"
    )
    return replace(timeout, cause=cause, cure=cure)


def repeated_ids(still_running: Explanation, ids: Sequence[int]) -> Explanation:
    subject = f"ids {_listed(list(map(str, ids)))} were" if len(ids) > 1 else f"id {ids[0]} was"
    return replace(
        still_running, cause=f"{subject} given out twice, as when SetMaxAgentNum precedes RegisterComponent"
    )


def not_finite(known: Explanation, text: str, observations: ObservationSchema | None) -> Explanation:
    """The index is a column of one agent's observation, or a place in a network's output for all agents."""
    if not (match := re.search(_NOT_FINITE, text)):
        return known
    index, cause = int(match[2]), f"a network's input or output was {match[1]} at index {match[2]}"
    if observations is None:
        return replace(known, cause=f"{cause}, most likely an observation")
    if index < observations.vector_size:
        return replace(known, cause=f"{cause}, most likely the observation {element_at(observations, index)}")
    return replace(
        known,
        cause=f"{cause}. The observation has only {observations.vector_size} values, so it was an output",
        cure="check the networks' weights with `lakit inspect`, and look for huge observations",
    )


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
