from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from tpcnet.compiler.memory import neighbours_below
from tpcnet.compiler.stages import in_stages


def test_a_worked_example():
    inputs = {
        "image": [],
        "late": ["image"],
        "query": ["image"],
        "sum": ["query"],
        "result": ["late", "sum"],
    }
    stages = in_stages(inputs, {"sum"})
    assert stages.members == [["image", "query", "sum"], ["late", "result"]]
    assert stages.lifetimes == {"image": range(2), "sum": range(2), "result": range(1, 2)}


@st.composite
def computations(draw):
    count = draw(st.integers(2, 25))
    inputs = {0: set()} | {i: draw(st.sets(st.integers(0, i - 1))) for i in range(1, count)}
    inputs[count] = set(inputs) - set().union(*inputs.values())  # so that everything is read
    return inputs, draw(st.sets(st.integers(0, count - 1)))


@given(computations())
@settings(max_examples=60)
def test_each_item_is_as_late_as_it_can_be_and_lives_until_its_last_reader(computation):
    inputs, barriers = computation
    stages = in_stages(inputs, barriers)
    assert sorted(item for members in stages.members for item in members) == list(inputs)
    assert all(members and members == sorted(members) for members in stages.members)
    stage_of = {item: at for at, members in enumerate(stages.members) for item in members}
    for item in list(inputs)[:-1]:
        own, readers = stage_of[item], [stage_of[each] for each in inputs if item in inputs[each]]
        assert own == min(readers) - (item in barriers)
        expected = range(own, max(readers) + 1) if max(readers) > own else None
        assert stages.lifetimes.get(item) == expected


def laid_out(order, sizes):
    places = {}
    for item, below in order.items():
        start = max((places[each].stop for each in below), default=0)
        places[item] = range(start, start + sizes[item])
    return places


def overlap(first, second):
    return first.start < second.stop and second.start < first.stop


SIZES = st.integers(1, 50)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 4), SIZES, SIZES), max_size=15))
@settings(max_examples=60)
def test_tensors_that_live_together_never_share_memory_at_any_size(tensors):
    lifetimes = {at: range(start, start + span) for at, (start, span, *_) in enumerate(tensors)}
    planned, actual = ({at: each[column] for at, each in enumerate(tensors)} for column in (2, 3))
    order = neighbours_below(lifetimes, planned)
    for sizes in (planned, actual):
        places = laid_out(order, sizes)
        for a, b in combinations(lifetimes, 2):
            assert not (overlap(lifetimes[a], lifetimes[b]) and overlap(places[a], places[b]))


def test_a_chain_needs_room_for_only_two_of_its_tensors():
    lifetimes = {at: range(at, at + 2) for at in range(6)}
    sizes = dict.fromkeys(lifetimes, 10)
    places = laid_out(neighbours_below(lifetimes, sizes), sizes)
    assert max(place.stop for place in places.values()) == 20
