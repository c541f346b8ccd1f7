import pytest

from lakit.cli.evaluate import _interval


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (6, 2.571), (10, 2.262), (32, 2.040), (1000, 1.962)])
def test_the_interval_follows_the_table_of_students_t(count, t):
    margin = t / (count - 1) ** 0.5  # for values that lie 1 to either side of their mean
    low, high = _interval([9.0, 11.0] * (count // 2))
    assert (10 - low, high - 10) == pytest.approx((margin, margin), rel=0.01)


def test_one_episode_has_no_interval():
    assert _interval([3.0]) is None
