import pytest

from pytest_hwval.workloads.rate import RateMeter


def metered(duration, rate_at, step=0.01):
    meter, now = RateMeter(duration), 0.0
    while not meter.finished:
        meter.add(rate_at(now / duration) * step * 0.9, step * 0.9, step)
        now += step
    return meter


def test_the_warm_up_is_left_out():
    meter = metered(10, lambda done: 1 if done < 0.1 else 100)
    assert (meter.sustained, meter.busy_share) == pytest.approx((100, 0.9))


@pytest.mark.parametrize(("duration", "from_share"), [(2, 0.8), (60, 0.8), (3600, 0.98)])
def test_throttling_late_sets_the_rate(duration, from_share):
    meter = metered(duration, lambda done: 100 if done < from_share else 60, duration / 1000)
    assert meter.sustained == pytest.approx(60)
    assert len(meter.rates) <= 121


def test_throttling_in_the_middle_lowers_it():
    assert metered(10, lambda done: 10 if 0.3 < done < 0.6 else 100).sustained < 70


def test_one_bad_interval_at_the_end_does_not():
    assert metered(10, lambda done: 50 if done > 0.97 else 100).sustained > 97


def test_steps_longer_than_the_duration_still_give_three_intervals():
    assert len(metered(1, lambda done: 5, step=10).rates) == 3
