"""The engine's timed read and write of one field."""

from lakit.codec import Timing
from lakit.engine.stand_in.responses import Response
from lakit.engine.stand_in.waiting import Watch, turns_allowed
from lakit.engine.stand_in.wire import Wire


def timed_read(
    wire: Wire, watch: Watch, timing: Timing, size: int, timeout_s: float
) -> tuple[Response, bytes]:
    """Also returns the bytes that were read, however few. The end of the stream is only a quick timeout."""
    turns = turns_allowed(timeout_s, timing.turn_s)
    pieces: list[bytes] = []
    missing = size
    while missing:
        if turns <= 0:
            return Response.Timeout, b"".join(pieces)
        if watch.trainer_exited:
            return Response.Unexpected, b"".join(pieces)
        watch.check_max_wait("the trainer keeps it waiting")
        turns -= wire.wait_to_read(timing.socket_poll_s, turns)
        if piece := wire.read(missing):
            pieces.append(piece)
            missing -= len(piece)
    return Response.Success, b"".join(pieces)


def timed_write(wire: Wire, watch: Watch, timing: Timing, data: memoryview, timeout_s: float) -> Response:
    """Once the socket has taken a part, the engine is inside a blocking send, where nothing is counted."""
    turns = turns_allowed(timeout_s, timing.turn_s)
    rest = data
    while rest:
        watch.check_max_wait("the trainer does not read what it is sent")
        if len(rest) < len(data) and not wire.ended:
            wire.wait_to_write(timing.socket_poll_s, watch.turns_of_max_wait(timing.socket_poll_s))
        elif turns <= 0:
            return Response.Timeout
        elif watch.trainer_exited:
            return Response.Unexpected
        else:
            turns -= wire.wait_to_write(timing.socket_poll_s, turns)
        rest = rest[wire.write(rest) :]
    return Response.Success
