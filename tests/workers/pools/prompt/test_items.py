from stretto_workers.pools.prompt.items import Item, joined


def together(before, after, overlap):
    before = [Item(value, None) for value in before]
    rest = joined(before, [Item(value, None) for value in after], overlap)
    return [item.value for item in before + rest]


def test_equal_items_are_one_only_as_often_as_the_overlap_holds_them():
    tea = {"item": "tea", "price": 3.5}
    assert together([tea] * 5, [tea] * 5, "tea 3.50\ntea 3.50") == [tea] * 8
    assert together([tea], [tea], "no drinks here") == [tea] * 2


def test_a_half_that_a_model_filled_in_or_left_out_makes_no_second_item():
    a, b, c, d = ({"id": id, "total": total} for id, total in zip("abcd", (11, 12, 13, 14), strict=True))
    overlap = "11; b 12; c"
    assert together([a, b, c | {"total": 0}], [a | {"id": "?"}, b, c, d], overlap) == [a, b, c, d]
    assert together([a, b], [b, c, d], overlap) == [a, b, c, d]


def test_the_halves_of_an_item_longer_than_the_overlap_are_joined():
    assert together([{"id": "a", "total": ""}], [{"id": "", "total": "9"}], "words") == [
        {"id": "a", "total": "9"}
    ]
    assert together([{"id": "a", "lines": ["x", "y"]}], [{"id": "", "lines": ["y", "z"]}], "y") == [
        {"id": "a", "lines": ["x", "y", "z"]}
    ]
