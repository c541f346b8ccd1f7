import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest

from lakit import codec
from lakit.codec import RELEASES, Party
from lakit.codec.config_json import build_config
from lakit.codec.describe.export import describe
from lakit.codec.describe.generators import wireshark_dissector
from lakit.codec.stream import encode_fields
from lakit.spec import golden
from tests.codec.describe.forks import STUDIO
from tests.codec.describe.pcap import Connection, dissect
from tests.paths import VECTORS

pytestmark = pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")

CAPTURES = sorted((VECTORS / "captures").iterdir())

# With two passes tshark comes back to each packet, as Wireshark does.
both_modes = pytest.mark.parametrize("passes", [(), ("-2",)], ids=["one pass", "two passes"])


def lua(release="5.7"):
    return wireshark_dissector(describe(RELEASES.get(release) if isinstance(release, str) else release))


def files(release="5.7"):
    return {vector.name: vector.files for vector in golden.vectors(release)}


def opening(config):
    return b"\1" + len(config).to_bytes(4, "little") + config


def as_shown(message, config):
    """What tshark should show for a message that the codec has read."""
    layout = config.release.layout(type(message))
    shown = [("signal", str(int(layout.signal))), ("message", layout.name), ("sender", layout.sender)]
    values = layout.unpack(message)
    for label, piece in encode_fields(message, config)[1:]:
        name = label.partition("[")[0]
        if name == "json":
            shown.append((name, bytes(piece).decode()))
        else:
            shown.append((name, str(values[name]) if isinstance(values[name], int) else piece.hex(":")))
    return shown


def capture(folder):
    sent, answered = (
        (folder / name).read_bytes() for name in ("engine-to-trainer.bin", "trainer-to-engine.bin")
    )
    messages = codec.decode(sent, Party.ENGINE)
    config = codec.parse_config(messages[0].json)
    messages += codec.decode(answered, Party.TRAINER, config)
    return sent, answered, [as_shown(message, config) for message in messages]


def names(messages):
    return [dict(message).get("message") for message in messages]


def problems(messages):
    return [value for message in messages for name, value in message if name == "_ws.expert.message"]


@pytest.mark.slow
@both_modes
def test_interleaved_captures_read_as_the_codec_reads_them_however_they_are_cut(tmp_path, passes):
    conversations, expected = [], []
    for port, (folder, size) in enumerate(itertools.product(CAPTURES, (60_000, 1460, 333, 97)), 50000):
        sent, answered, shown = capture(folder)
        link = Connection(port)
        conversations.append(
            link.open() + link.send("engine", sent, size) + link.send("trainer", answered, size)
        )
        expected.append(shown)
    packets = [packet for turn in itertools.zip_longest(*conversations) for packet in turn if packet]
    assert list(dissect(tmp_path, lua("5.6"), packets, *passes).values()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_every_message_vector_is_shown_or_refused(tmp_path, release):
    chosen = [
        vector
        for vector in golden.vectors(release)
        if vector.kind == "message" and "short" not in vector.name  # neither can be told from more to come
    ]
    packets = []
    for port, vector in enumerate(chosen, 50000):
        link = Connection(port)
        packets += link.open()
        if "config" in vector.files:
            packets += link.send("engine", opening(vector.files["config"]))
        packets += link.send(vector.sender, vector.files["message"], 1 if vector.name == "experience" else 7)
    streams = dissect(tmp_path, lua(release), packets)
    for number, vector in enumerate(chosen):
        if vector.error:
            assert len(problems(streams[number])) == 1, vector
        else:
            config = codec.parse_config(vector.files.get("config") or vector.meaning["fields"]["json"])
            [message] = codec.decode(vector.files["message"], Party(vector.sender), config)
            assert streams[number][-1] == as_shown(message, config), vector


def test_a_forks_fields_are_shown(tmp_path):
    config = codec.parse_config(files()["experience"]["config"])
    [batch] = codec.decode(files()["experience"]["message"], Party.ENGINE, config)
    batch = replace(batch, extras={"level_id": 12, "difficulty": np.float32([0.5, 2])})
    config = replace(config, release=STUDIO)
    link = Connection()
    data = opening(build_config(config)) + b"".join(codec.encode(batch, config)) + b"\6"
    _, shown, stop = dissect(tmp_path, lua(STUDIO), link.open() + link.send("engine", data, 100))[0]
    assert dict(shown)["level_id"] == "12"
    assert dict(shown)["difficulty"] == "00:00:00:3f:00:00:00:40"
    assert shown == as_shown(batch, config)
    assert names([stop]) == ["Stop"]


def test_a_fork_may_use_every_type_and_awkward_names(tmp_path):
    layout = RELEASES["5.7"].layout(codec.Ping)
    values = {
        "u8": 200,
        "u16": 60000,
        "u32": 4 * 10**9,
        "u64": 2**40,
        "i8": -1,
        "i16": -2,
        "i64": -3,
        "f64": 0.5,
    }
    for type_name in values:
        layout = layout.adding(f'é "{type_name}' / codec.Scalar(type_name))
    layout = layout.adding("signal" / codec.Scalar("f32")).adding("starts" / codec.Scalar())
    fork = RELEASES["5.7"].fork('a "]] \\ é\nfork').with_layout(layout.adding("rgb" / codec.Tensor("u8", 3)))
    extras = {f'é "{name}': value for name, value in values.items()} | {"signal": 1.5, "rgb": [1, 2, 3]}
    link = Connection()
    packets = link.open() + link.send(
        "trainer", b"".join(codec.encode(codec.Ping(extras=extras), None, fork))
    )
    [shown] = dissect(tmp_path, lua(fork), packets)[0]
    assert [value for _, value in shown[3:]] == [*map(str, values.values()), "1.5", "0", "01:02:03"]


@both_modes
def test_another_port_is_recognised_by_its_config_and_other_traffic_is_left_alone(tmp_path, passes):
    ours, other = Connection(50000, 40404), Connection(50001, 40405)
    data = opening(files()["stop"]["config"])
    packets = ours.open() + ours.send("engine", data[:1]) + ours.send("engine", data[1:], 1000)
    packets += ours.send("trainer", b"\7\5") + other.open() + other.send("engine", b"\1\2\0\0\0hello")
    streams = dissect(tmp_path, lua(), packets, *passes)
    assert names(streams[0]) == ["ConfigMessage", "Ping", "Complete"]
    assert streams[1] == []


@both_modes
def test_a_port_that_is_used_again_starts_afresh(tmp_path, passes):
    packets = []
    for number, name in enumerate(("experience", "experience-cloning"), 1):
        link, vector = Connection(first_number=number * 10**6), files()[name]
        packets += link.open() + link.send("engine", opening(vector["config"]) + vector["message"] + b"\6")
    streams = dissect(tmp_path, lua(), packets, *passes)
    assert [names(messages) for messages in streams.values()] == [["ConfigMessage", "Experience", "Stop"]] * 2


@both_modes
def test_a_second_teams_config_adds_to_the_first(tmp_path, passes):
    link, vector = Connection(), files()["teams"]
    packets = (
        link.open() + link.send("engine", vector["sent"], 997) + link.send("trainer", vector["answered"])
    )
    engine = codec.Decoder(Party.ENGINE)
    messages = [*engine.feed(vector["sent"]), *codec.decode(vector["answered"], Party.TRAINER, engine.teams)]
    assert dissect(tmp_path, lua(), packets, *passes)[0] == [as_shown(m, engine.teams) for m in messages]


def test_the_short_form_is_a_preference(tmp_path):
    link, vector = Connection(), files()["short-experience"]
    packets = link.open() + link.send("engine", opening(vector["config"]) + vector["message"] + b"\6")
    streams = dissect(tmp_path, lua(), packets, "-o", "lakit.short_experience:TRUE")
    assert names(streams[0]) == ["ConfigMessage", "ShortExperience", "Stop"]


def test_bad_streams_get_one_problem_and_no_guesses_after_it(tmp_path):
    old = files("5.5")["experience"]
    cases = {
        "read as release 5.7": opening(old["config"]) + old["message"],
        "not a JSON object: it ends early": opening(b'{"Networks": ['),
        "nested too deeply": opening(b"[" * 5000),
        "no usable MaxByteNum": opening(b'{"Networks": [7, {"Id": 0, "MaxByteNum": -1}]}') + b"\4\0\0\0\0",
        "cannot hold": opening(b'{"Networks": [{"Id": 0, "MaxByteNum": 1e30}]}') + b"\4\0\0\0\0",
        "no config of this connection": files()["experience"]["message"],
    }
    packets = []
    for port, data in enumerate(cases.values(), 50000):
        link = Connection(port)
        packets += link.open() + link.send("engine", data) + link.send("engine", b"\6")
    for words, messages in zip(cases, dissect(tmp_path, lua(), packets).values(), strict=True):
        [problem] = problems(messages)
        assert words in problem
        assert "Stop" not in names(messages)


def test_5_8s_config_sizes_the_messages_although_its_networks_come_last(tmp_path):
    own = files("5.8")
    sent = opening(own["config-flow"]["socket"]) + own["initial-network"]["message"]
    sent += own["experience-cloning"]["message"] + own["stop"]["message"]
    link = Connection(50000)
    [shown] = dissect(tmp_path, lua("5.8"), link.open() + link.send("engine", sent)).values()
    assert (names(shown), problems(shown)) == (["ConfigMessage", "InitialNetwork", "Experience", "Stop"], [])
