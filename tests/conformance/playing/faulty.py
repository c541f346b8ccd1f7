"""A socket trainer with one fault: `faulty.py FAULT PORT`."""

import contextlib
import socket
import struct
import sys
import time

from lakit.codec import Decoder, Experience, InitialNetwork, Party, Stop


def reply(fault, snapshots):
    def network(i, snapshot=None):
        version = b"" if fault == "old" else struct.pack("<i", i if fault == "versions" else 0)
        return b"\3" + struct.pack("<i", i) + version + (snapshot or snapshots[i])

    networks = [network(i) for i in range(len(snapshots))]
    if fault == "refuses":
        return b"\5" * 4
    if fault == "order":
        networks.reverse()
    if fault == "nan":
        networks[1] = network(1, snapshots[1][:-4] + struct.pack("<f", float("nan")))
    if fault == "hash":
        networks[0] = network(0, snapshots[0][:16] + bytes(4) + snapshots[0][20:])
    return b"\x63" if fault == "stray" else b"".join(networks)


def main(fault, port):
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        connection, _ = listener.accept()
    decoder, snapshots, buffers = Decoder(Party.ENGINE), [], 0
    while data := connection.recv(1 << 16):
        for message in decoder.feed(data):
            if isinstance(message, InitialNetwork):
                snapshots.append(message.snapshot)
                if fault == "refuses-and-lingers" and len(snapshots) == 4:
                    connection.sendall(reply("refuses", snapshots))
                    time.sleep(1)
                    return
                if fault == "refuses-early" and len(snapshots) == 4:
                    time.sleep(1.3)
                    connection.sendall(reply("refuses", snapshots))
            elif isinstance(message, Stop) and fault == "dies-on-stop":
                sys.exit("cannot save")
            elif isinstance(message, Experience):
                buffers += 1
                time.sleep({"slow": 2.5, "pauses": 0.1}.get(fault, 0))
                if fault == "dies" or (fault == "dies-later" and buffers == 2):
                    sys.exit("[red]out of cheese\x1b[2J")
                if fault == "hangs" and buffers == 2:
                    time.sleep(600)
                while fault == "pings" and buffers == 2:
                    connection.sendall(b"\7")
                    time.sleep(0.05)
                answer = reply("refuses" if fault == "has-enough" and buffers == 2 else fault, snapshots)
                if fault == "halves":
                    connection.sendall(answer[:100])
                    time.sleep(0.1)
                    answer = answer[100:]
                connection.sendall(answer)
    if fault == "refuses":
        sys.exit("cannot resume")


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):
        main(*sys.argv[1:])
