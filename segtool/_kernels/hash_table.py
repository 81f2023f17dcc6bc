"""64-bit keys for label pairs and grid bins, and a hash table from keys to indices."""

import cython
import numpy as np
from cython.cimports.libc.math import floor

if not cython.compiled:
    from .c_types import Double, Int, Int1D, Key, Key1D
    from .constants import HALF_KEY_BITS, KEY_CACHE_BITS, MIN_TABLE_SIZE


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def pack_key(high: Key, low: Key) -> Key:
    """Pack two 32-bit values into one key, which sorts by `high` and then by `low`."""
    return high << HALF_KEY_BITS | low


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def hash_fibonacci(key: Key) -> Key:
    """Multiply by 2⁶⁴ divided by the golden ratio. The high bits of the product are well mixed."""
    return key * cython.cast(Key, 0x9E3779B97F4A7C15)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def hash_key(key: Key) -> Key:
    """Hash `key` by xorshift, multiply, xorshift, so that its low bits are well mixed too."""
    key = hash_fibonacci(key ^ (key >> HALF_KEY_BITS))
    return key ^ (key >> 29)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def pack_pair_key(first: Int, second: Int) -> Key:
    """Return the key of an unordered pair of labels."""
    return pack_key(min(first, second), max(first, second))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def check_and_cache_key(key_cache: Key1D, key: Key) -> cython.bint:
    """Return whether `key` is in a direct-mapped cache of KEY_CACHE_SIZE keys, initially zero, and store it there."""
    slot: Int = hash_fibonacci(key) >> (2 * HALF_KEY_BITS - KEY_CACHE_BITS)
    is_hit: cython.bint = key_cache[slot] == key
    key_cache[slot] = key
    return is_hit


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def extend_bin_key(key: Key, coordinate: Double) -> Key:
    """Extend the key of a grid bin by one axis. Bins have unit width and are centered on the integers."""
    multiplier: Key = cython.cast(Key, 0xD1342543DE82EF95)  # of a 64-bit linear congruential generator
    return key * multiplier + cython.cast(Key, cython.cast(cython.longlong, floor(coordinate + 0.5)))


@cython.final
@cython.cclass
class KeyTable:
    """A hash table from uint64 keys to indices, with linear probing. Its capacity doubles when it is half full."""

    keys: Key1D
    values: Int1D
    count: Int

    def __init__(self, expected_count: Int) -> None:
        self.allocate_slots(1 << int(2 * expected_count + MIN_TABLE_SIZE).bit_length())

    @cython.cfunc
    def allocate_slots(self, size: Int) -> cython.void:
        self.keys = np.empty(size, np.uint64)
        self.values = np.full(size, -1, np.int32)
        self.count = 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_slot(self, key: Key) -> Int:
        slot_mask: Int = self.values.shape[0] - 1
        slot: Int = hash_key(key) & slot_mask
        while self.values[slot] >= 0 and self.keys[slot] != key:
            slot = (slot + 1) & slot_mask
        return slot

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def get(self, key: Key) -> Int:
        """Return the value of `key`, or -1 if it is absent."""
        return self.values[self.find_slot(key)]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def setdefault(self, key: Key, value: Int) -> Int:
        slot: Int = self.find_slot(key)
        if self.values[slot] >= 0:
            return self.values[slot]
        self.keys[slot] = key
        self.values[slot] = value
        self.count += 1
        if 2 * self.count > self.values.shape[0]:
            with cython.gil:
                self.double_capacity()
        return value

    @cython.cfunc
    def double_capacity(self) -> cython.void:
        keys: Key1D = self.keys
        values: Int1D = self.values
        self.allocate_slots(2 * values.shape[0])
        for slot in range(values.shape[0]):
            if values[slot] >= 0:
                self.setdefault(keys[slot], values[slot])

    def index_keys(self, keys: Key1D) -> np.ndarray:
        """Return the index of each key, int32 (N,), for `keys` uint64 (N,). New keys get consecutive indices."""
        indices: Int1D = np.empty(keys.shape[0], np.int32)
        with cython.nogil:
            for position in range(keys.shape[0]):
                if position > 0 and keys[position] == keys[position - 1]:
                    indices[position] = indices[position - 1]
                else:
                    indices[position] = self.setdefault(keys[position], self.count)
        return np.asarray(indices)
