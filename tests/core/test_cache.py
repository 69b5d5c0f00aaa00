from concurrent.futures import ThreadPoolExecutor

from beholder_hooks.core.files.cache import Cache


def test_what_was_used_least_recently_goes_first():
    cache = Cache(10)
    for key in "ab":
        cache.put(key, key, 4)
    cache.get("a")
    cache.put("c", "c", 4)
    assert [cache.get(key) for key in "abc"] == ["a", None, "c"]


def test_an_item_larger_than_the_cache_is_kept_alone():
    cache = Cache(10)
    cache.put("small", 1)
    cache.put("large", 2, 1000)
    assert (cache.get("small"), cache.get("large")) == (None, 2)


def test_many_threads_leave_it_within_its_capacity():
    cache = Cache(20)

    def use(start):
        for key in range(start, 5000, 3):
            cache.put(key % 50, key % 50, 2)
            assert cache.get(key % 7) in (None, key % 7)
            cache.discard(key % 11)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(4)))
    assert 0 < sum(cache.get(key) is not None for key in range(50)) <= 10
