import numpy as np

from asdpool.detector.signal.sketch import SKETCH_SIZE, alike, packed


def are_alike(first, other):
    products = first * other
    known = np.count_nonzero(products)
    return products.sum() > max(0.6 * known, 9.6 * known**0.5)


def test_bits_find_the_copies_that_comparing_each_pair_finds():
    """Variants of one sketch, on both sides of both limits and exactly on them."""
    random = np.random.default_rng(0)
    original = random.choice(np.array([-1, 1], np.int8), SKETCH_SIZE)
    variants = [original, 0 * original, -original]
    for known in (90, 128, 256, 500, 1000, SKETCH_SIZE):
        for flipped in (0, known // 10, known // 5 - 1, known // 5, known // 5 + 1, known // 2):
            for places in (np.arange(SKETCH_SIZE), *random.random((3, SKETCH_SIZE)).argsort()):
                variants.append(variant := original.copy())
                variant[places[known:]] = 0
                variant[places[:flipped]] *= -1
    sketches, found = b"", 0
    for count, variant in enumerate(variants):
        expected = [number for number in range(count) if are_alike(variants[number], variant)]
        assert alike(sketches, variant) == expected
        sketches += packed(variant)
        found += len(expected)
    assert 500 < found < 5000
