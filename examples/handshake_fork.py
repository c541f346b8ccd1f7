r"""A studio's patched 5.7 engine that opens with a handshake, and has a layer kind and a case of its own.

From the folder that holds this file, the first command fails and the second passes:

    lakit check --engine handshake_fork:STUDIO --transport socket -- lakit train
    lakit check --engine handshake_fork:STUDIO --transport socket -- \
        lakit train --engine handshake_fork:STUDIO

A `Session` sends Welcome by itself, and has the game's Hello in `run.extras["Hello"]`.
"""

from construct import Struct

from lakit.codec import RELEASES, ConfigMessage, Layout, Message, Party, Scalar
from lakit.codec.snapshot import Size, Tensor


class Hello(Message):
    pass


class Welcome(Message):
    pass


def repeated_buffer(game):
    buffer = game.buffer()
    first, second = game.exchange(buffer), game.exchange(buffer)
    assert second.versions > first.versions, f"the versions went from {first.versions} to {second.versions}"


STUDIO = (
    RELEASES["5.7"]
    .fork("studio")
    .with_layout(Layout(Hello, Party.ENGINE, 8, Struct("build" / Scalar("i32")), before=ConfigMessage))
    .with_layout(Layout(Welcome, Party.TRAINER, 9, Struct("accepted" / Scalar("u8")), answers=Hello))
    .with_values(build=4711, accepted=1)
    .with_layer_kind("Swish", 32, Size("Size"), Tensor("Beta", "Size"), takes="Size", gives="Size")
    .with_case("studio.repeated-buffer", "REPLY-VERSION", "the same buffer twice", repeated_buffer)
)
