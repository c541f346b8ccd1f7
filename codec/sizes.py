"""How many bytes a message takes on a socket, its signal byte included."""

from lakit.codec.config import Config
from lakit.codec.fields import Count, Scope
from lakit.codec.messages import Experience, Message


def message_size(config: Config, message: type[Message], **values: int) -> int:
    """`values` are the message's ids and counts. A count that is not given is at its maximum."""
    scope = Scope(config, values)
    size = 1
    for name, field in config.release.layout(message).fields.items():
        if isinstance(field, Count):
            values.setdefault(name, field.bound(scope))
        size += sum(slot.nbytes for slot in field.slots(name, scope))
    return size


def experience_size(config: Config, episodes: int, steps: int, buffer_id: int = 0) -> int:
    return message_size(config, Experience, buffer_id=buffer_id, episode_count=episodes, step_count=steps)
