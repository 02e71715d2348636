from tpcnet.backends.recent import RecentShapes


def test_the_least_recently_used_shape_goes_first():
    recent, prepared = RecentShapes(), []
    for side in (1, 2, 3, 4, 1, 5, 1, 2):
        assert recent.use((side,), lambda shape: prepared.append(shape[0]) or shape) == (side,)
    assert prepared == [1, 2, 3, 4, 5, 2]
    assert recent.newest == (2,)


def test_room_is_made_before_a_large_shape_is_prepared():
    recent = RecentShapes()
    held = [
        recent.use((side,), lambda _: len(recent), lambda shapes: sum(map(sum, shapes)) <= 10)
        for side in (3, 4, 6, 50)
    ]
    assert held == [0, 1, 1, 0]
