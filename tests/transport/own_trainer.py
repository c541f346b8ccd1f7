"""Somebody's own trainer on `Session`. It takes one buffer, and then does what its first argument says."""

import ctypes
import json
import signal
import sys
import time

from lakit.transport import Session, SessionOptions

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
deed, *arguments = sys.argv[1:]
session = Session(arguments, SessionOptions(stall_limit=3 if deed == "sleep" else 600))
print(json.dumps(session.game_switches[0]), flush=True)
run = session.start()
session.gather()
print("gathered", flush=True)
if deed == "raise":
    raise MemoryError
if deed == "hog":
    # These keep the interpreter's lock, as loading a library does.
    ctypes.PyDLL("kernel32").Sleep(4000) if sys.platform == "win32" else ctypes.PyDLL(None).sleep(4)
else:
    sys.stdin.readline()
    time.sleep(0.3)  # the session looks at its limits meanwhile
session.publish(run.snapshots, 1)
session.gather()
