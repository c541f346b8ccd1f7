"""A fault in one action type is caught by that type's case.

One at a time: the types share a network, so a wrong gradient for one can hold back the others too.
"""

import pytest

from tests.conformance.learning.checking import assert_caught, check_textbook

TYPE_FAULTS = {
    "spread-not-learnt": "learning.continuous",
    "skips-DiscreteExclusive": "learning.exclusive",
    "no-off-terms-DiscreteInclusive": "learning.inclusive",
    "skips-NamedDiscreteInclusive": "learning.named",
    "gate-only-OrExclusive": "learning.or-exclusive",
    "no-off-terms-OrInclusive": "learning.or-inclusive",
    "array-means-first": "learning.array",
    "skips-Encoding": "learning.encoding",
}


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "case"), TYPE_FAULTS.items())
def test_a_fault_in_an_action_type_is_caught(fault, case):
    assert_caught(check_textbook(fault, only=[case])[case])
