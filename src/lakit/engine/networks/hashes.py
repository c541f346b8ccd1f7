"""The compatibility hash of a policy. A game that is set up again refuses a network with another."""

_MASK = 0xFFFFFFFF


def policy_hash(memory_size: int, encoded_observations: int, encoded_actions: int) -> int:
    """CityHash32 of those three words, which has a short form for twelve bytes."""
    value = 60
    for word in (12 + memory_size, 60 + encoded_actions, 9 + encoded_observations):
        value = _rotated(value ^ _rotated(word * 0xCC9E2D51, 17) * 0x1B873593, 19) * 5 + 0xE6546B64 & _MASK
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        value = (value ^ value >> shift) * factor & _MASK
    return value


def _rotated(value: int, places: int) -> int:
    value &= _MASK
    return (value >> places | value << 32 - places) & _MASK
