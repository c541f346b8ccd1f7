"""How a trainer may have misread a buffer, going by how many of its bytes it took."""

from collections.abc import Iterator

from lakit.codec import Config, Experience
from lakit.codec.stream import encode_fields


def misreadings(config: Config, experience: Experience) -> dict[int, list[str]]:
    """For each length that a trainer may take the message to have, its likeliest mistakes."""
    found: dict[int, list[str]] = {}
    fields = _fields(config, experience)
    size = sum(length for _, _, length in fields)
    for difference, mistake in _mistakes(config, experience, fields):
        if difference and size + difference > 0:
            found.setdefault(size + difference, []).append(mistake)
    return found


def explain_misreading(config: Config, experience: Experience, taken: int, answered: bool) -> str:
    """The trainer answered, or else left, once it had been sent `taken` bytes of the buffer."""
    fields = _fields(config, experience)
    size = sum(length for _, _, length in fields)
    buffer = (
        f"the Experience message of {experience.episode_count} episodes and {experience.step_count} steps"
    )
    if not answered:
        inside = next((name for name, start, length in fields if taken <= start + length), "its padding")
        return f"given {buffer} piece by piece, it left at offset {taken}, in {inside}"
    guesses = " or ".join(misreadings(config, experience).get(taken, [])[:2])
    measured = f"it takes {buffer} to have {taken} bytes, not {size}"
    return f"{measured}: most likely it {guesses}" if guesses else measured


def _fields(config: Config, experience: Experience) -> list[tuple[str, int, int]]:
    fields, offset = [], 0
    for name, data in encode_fields(experience, config):
        fields.append((name, offset, len(data)))
        offset += len(data)
    return fields


def _mistakes(
    config: Config, experience: Experience, fields: list[tuple[str, int, int]]
) -> Iterator[tuple[int, str]]:
    episodes, steps = experience.episode_count, experience.step_count
    arrays = [(f"{name} (offset {start})", length) for name, start, length in fields if "[" in name]
    for name, start, length in fields:
        if name == "completion_modes":
            for unit in (4, 8):
                yield -length % unit, f"pads {name} (offset {start}) to a multiple of {unit} bytes"
                yield (
                    -(start + length) % unit,
                    f"aligns the floats after {name} (offset {start}) to {unit} bytes",
                )
            yield 3 * length, f"reads {name} (offset {start}) as 4 bytes each"
            yield -length, f"skips {name} (offset {start})"
    for name, length in arrays:
        yield -length, f"skips {name}"
    yield -sum(length for name, length in arrays if name.startswith("final")), "skips the final arrays"
    yield (
        -sum(length for name, length in arrays if "[0]" not in name),
        "reads only the first stream of each list",
    )
    if not experience.action_modifiers:
        yield (
            4 * steps * config.action_schema.modifier_size,
            "expects action modifiers, which are not declared",
        )
    for name, _ in arrays:
        rows = episodes if name.startswith("final") else steps
        yield -4 * rows, f"takes {name} to be one column narrower"
        yield 4 * rows, f"takes {name} to be one column wider"
    for name, length in arrays:
        if name.startswith("final"):
            yield length // episodes * (steps - episodes), f"gives {name} a row for each step"
