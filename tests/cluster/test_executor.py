"""A function over many items."""

import os
import threading
import time
from itertools import count

import pytest

from cluster.runtime import executor
from cluster.runtime.executor import Executor
from sampling import UserError


def test_results_come_in_order_and_items_are_drawn_as_there_is_room(workers):
    def slow_at_first(item):
        time.sleep(0.2 if item[1] == 0 else 0)
        return item

    drawn = count()
    results = Executor(workers).map(slow_at_first, ((len, next(drawn)) for _ in range(40)), 40)
    assert next(results) == (len, 0)  # an item that looks like a Dask task is left alone
    skipped = next(drawn)
    assert skipped <= 2 * executor.HELD
    assert [index for _, index in results] == [index for index in range(1, 41) if index != skipped]


def test_an_items_error_is_raised_in_its_turn(workers):
    def refuse_three(item):
        if item == 3:
            raise UserError("three")
        return item

    results = Executor(workers).map(refuse_three, range(9))
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(UserError, match="three"):
        next(results)


@pytest.mark.parametrize(("options", "items"), [({}, 0), ({}, 50), ({"workers": 1}, 5), ({"workers": 2}, 1)])
def test_no_cluster_starts_where_it_cannot_pay(monkeypatch, options, items):
    monkeypatch.setattr(executor, "START_SECONDS", 1e6)
    assert list(Executor(**options).map(lambda _: os.getpid(), range(items))) == [os.getpid()] * items


def test_the_next_item_is_prepared_while_one_runs_and_a_failure_waits_its_turn():
    begun = [threading.Event() for _ in range(3)]

    def ahead(index):
        begun[index].set()
        if index:
            raise UserError("too early")

    results = Executor(workers=1).map(lambda item: begun[min(item + 1, 2)].wait(30), range(3), ahead=ahead)
    assert list(results) == [True] * 3
    assert begun[0].is_set()


def test_it_moves_to_a_cluster_once_that_pays(monkeypatch):
    def waiting(item):
        time.sleep(0.02)
        return item, os.getpid()

    monkeypatch.setattr(executor, "START_SECONDS", 0)
    monkeypatch.setattr(executor, "usable_cores", lambda: 2)
    items, processes = zip(*Executor().map(waiting, range(6)), strict=True)
    assert items == tuple(range(6))
    assert processes[0] == os.getpid() not in processes[1:]
