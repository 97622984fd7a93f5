"""The searches of bisect and ablate, on questions that cost no run."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upstreamer.search.strategies import smallest, where_it_passes


def searched(outcomes):
    asked = []
    boundary = where_it_passes(len(outcomes), lambda at: asked.append(at) or outcomes[at])
    assert len(set(asked)) == len(asked)
    return boundary, len(asked)


@settings(max_examples=300)
@given(st.data(), st.integers(2, 8))
def test_the_search_is_exact_wherever_the_neighbours_can_run(data, count):
    first_pass = data.draw(st.integers(1, count))
    broken = data.draw(st.sets(st.integers(1, count), max_size=2)) - {first_pass - 1, first_pass}
    outcomes = [None if at in broken else at < first_pass for at in range(count)]
    assert searched(outcomes)[0] == (first_pass - 1, first_pass if first_pass < count else None)


@pytest.mark.parametrize(("stretch", "most"), [(0, 15), (3000, 45)])
@given(first_pass=st.integers(1, 9999), start=st.integers(1, 5999))
def test_the_search_is_logarithmic_even_with_a_long_stretch_that_cannot_run(
    stretch, most, first_pass, start
):
    outcomes = [None if start <= at < start + stretch else at < first_pass for at in range(10_000)]
    (failing, passing), asked = searched(outcomes)
    assert (outcomes[failing], outcomes[passing]) == (True, False)
    assert set(outcomes[failing + 1 : passing]) <= {None}
    assert asked <= most


@settings(max_examples=200)
@given(st.data(), st.integers(1, 6))
def test_the_search_finds_a_smallest_set_whatever_makes_sets_work(data, count):
    subsets = st.frozensets(st.integers(0, count - 1), min_size=1)
    working = {frozenset(range(count)), *data.draw(st.lists(subsets))}
    result = smallest(dict.fromkeys(range(count), frozenset()), [], working.__contains__, 100)
    assert result.proven
    assert result.kept in working
    assert len(result.kept) == min(map(len, working))


def test_a_few_needed_hunks_among_many_cost_few_runs_and_a_spent_budget_is_admitted():
    tried = []
    requires = {**dict.fromkeys(range(64), frozenset()), 40: frozenset([3])}
    result = smallest(requires, [], lambda kept: tried.append(kept) or {9, 40} <= kept, 5)
    assert (result.kept, result.proven) == ({3, 9, 40}, False)
    assert len(tried) < 45
