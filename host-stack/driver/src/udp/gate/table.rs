//! The gate's tables, none of which a flood can grow past its limit.

use std::hash::Hash;
use std::num::NonZeroUsize;

use foldhash::fast::RandomState;
use lru::LruCache;

/// A map that forgets the entry that has gone longest without use.
pub(super) type Table<K, V> = LruCache<K, V, RandomState>;

/// Made this way, it takes memory only as it fills.
pub(super) fn table<K: Hash + Eq, V>(limit: NonZeroUsize) -> Table<K, V> {
    let mut table = LruCache::unbounded_with_hasher(RandomState::default());
    table.resize(limit);
    table
}
