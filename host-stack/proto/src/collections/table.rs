//! Entries that are found once by their key, and from then on by a small number.

use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

/// An entry's place in its [`Table`]. Once the entry is removed, a later one may get the same place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Handle(pub u32);

impl Handle {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// An entry that holds its own key, which must not change.
pub(crate) trait Keyed {
    type Key: Eq + Hash;

    fn key(&self) -> &Self::Key;
}

pub(crate) struct Table<T> {
    entries: Slab<T>,
    /// It holds no copy of the keys, so an entry takes five bytes here.
    index: HashTable<Handle>,
    hasher: RandomState,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), index: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Keyed> Table<T> {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn find(&self, key: &T::Key) -> Option<Handle> {
        self.index.find(self.hasher.hash_one(key), |handle| self[*handle].key() == key).copied()
    }

    /// Finds an entry whose key has the same hash as this one, and passes a test.
    #[inline]
    pub(crate) fn find_alike(&self, key: &T::Key, test: impl Fn(&T::Key) -> bool) -> Option<Handle> {
        self.index.find(self.hasher.hash_one(key), |handle| test(self[*handle].key())).copied()
    }

    pub(crate) fn get(&self, handle: Handle) -> Option<&T> {
        self.entries.get(handle.index())
    }

    /// Adds an entry whose key no other has.
    #[inline]
    pub(crate) fn insert(&mut self, entry: T) -> Handle {
        let Self { entries, index, hasher } = self;
        if entries.len() == entries.capacity() {
            // Entries are large, and doubling would leave up to half of their memory unused.
            entries.reserve_exact(entries.len() / 4 + 2);
        }
        let hash = hasher.hash_one(entry.key());
        let handle = Handle(entries.insert(entry) as u32);
        index.insert_unique(hash, handle, |other| hasher.hash_one(entries[other.index()].key()));
        handle
    }

    pub(crate) fn remove(&mut self, handle: Handle) {
        if let Ok(found) = self.index.find_entry(self.hasher.hash_one(self[handle].key()), |other| *other == handle) {
            found.remove();
        }
        self.entries.remove(handle.index());
    }

    /// In the order of the handles.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        self.entries.iter().map(|(index, entry)| (Handle(index as u32), entry))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, entry)| entry)
    }
}

impl<T> Index<Handle> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, handle: Handle) -> &T {
        &self.entries[handle.index()]
    }
}

impl<T> IndexMut<Handle> for Table<T> {
    #[inline]
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        &mut self.entries[handle.index()]
    }
}
