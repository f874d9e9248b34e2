import time

import pytest

from cutwise.runtime.parallel import Workers


def test_results_keep_their_order():
    with Workers(4) as workers:
        assert workers.map(lambda k: time.sleep(k % 3 / 1000) or k * k, range(30)) == [k * k for k in range(30)]


def test_the_first_items_failure_is_raised_even_if_it_comes_last():
    def fail(k):
        time.sleep(0.05 if k == 0 else 0)
        raise ValueError(f"item {k}")

    with Workers(4) as workers, pytest.raises(ValueError, match="item 0"):
        workers.map(fail, range(8))
