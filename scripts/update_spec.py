"""Write all that is generated in spec/: the exports, the golden vectors and the chapters' blocks.

python scripts/update_spec.py           after changing a schema or a table on purpose
python scripts/update_spec.py --check   write nothing; show what is stale, and exit 1 if anything is
"""

import argparse
import difflib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from spec_generator.blocks import fill_blocks
from spec_generator.vectors import vector_files

from lakit.codec import RELEASES, ProtocolError
from lakit.codec.describe.export import describe, format_json
from lakit.codec.describe.reading import parse_export
from lakit.inspection.changes import compare_protocols

GENERATED_FOLDERS = ("exports", "vectors")


def wanted_files(spec: Path) -> dict[Path, bytes | None]:
    """What each file should hold. None is for one that should not be there."""
    files: dict[Path, bytes | None] = {
        path: None for folder in GENERATED_FOLDERS for path in (spec / folder).rglob("*") if path.is_file()
    }
    for name, release in RELEASES.items():
        files[spec / "exports" / f"{name}.json"] = format_json(describe(release)).encode()
    files |= {spec / "vectors" / name: data for name, data in vector_files().items()}
    for chapter in sorted(spec.glob("*.md")):
        try:
            files[chapter] = fill_blocks(chapter.read_bytes().decode()).encode()
        except ValueError as error:
            sys.exit(f"{chapter.name}: {error}")
    return files


def difference(name: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    if old is None or new is None:
        yield f"{name} is {'missing' if old is None else 'no longer generated'}"
        return
    yield from difflib.unified_diff(_lines(name, old), _lines(name, new), name, "generated", n=2, lineterm="")
    if name.startswith("exports/"):
        try:
            yield compare_protocols(name, "the code", parse_export(old), json.loads(new)).text()
        except ProtocolError as error:
            yield f"{name} is damaged: {error}"


def _lines(name: str, data: bytes) -> list[str]:
    if name.endswith(".bin"):
        return [f"{start:06x}  {data[start : start + 16].hex(' ')}" for start in range(0, len(data), 16)]
    return data.decode(errors="replace").split("\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--spec", type=Path, default=Path(__file__).parent.parent / "spec", metavar="FOLDER")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")
    stale = 0
    for path, new in wanted_files(options.spec).items():
        old = path.read_bytes() if path.exists() else None
        if old == new:
            continue
        stale += 1
        name = path.relative_to(options.spec).as_posix()
        if options.check:
            print(*difference(name, old, new), sep="\n")
        elif new is None:
            path.unlink()
            print("removed", name)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(new)
            print("wrote", name)
    if options.check and stale:
        print(f"Stale files in spec/: {stale}. If the change is meant, run `python scripts/update_spec.py`.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
