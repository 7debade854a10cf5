//! A slab whose values are built and dropped in place, for the tables that every nonblocking message goes through.
//!
//! The `slab` crate, which serves everywhere else, moves each value in and out through a call. For a transfer of 264 bytes,
//! its request and its entry in the posted queue, callgrind counts that as about 90 instructions in an `MPI_Irecv` and its wait.

use std::ops::{Index, IndexMut};

/// Values by small ids. The most recently freed id is used first, and once the table has grown it allocates no more.
pub(crate) struct Table<T> {
    values: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { values: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Table<T> {
    /// Adds the value that `make` builds from its id, and returns that id.
    #[inline(always)]
    pub(crate) fn insert_with(&mut self, make: impl FnOnce(usize) -> T) -> usize {
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        let place = &mut self.values[id];
        // The place is empty, so there is nothing to drop.
        std::mem::forget(place.replace(make(id)));
        id
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.values.push(None);
        self.values.len() - 1
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: usize) -> T {
        self.vacant.push(id);
        self.values[id].take().expect("an id is used until its value is removed")
    }

    #[inline]
    pub(crate) fn get(&self, id: usize) -> Option<&T> {
        self.values.get(id)?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: usize) -> Option<&mut T> {
        self.values.get_mut(id)?.as_mut()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.values.len() - self.vacant.len()
    }

    /// A bound on the ids that are in use.
    pub(crate) fn capacity(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.values.iter().enumerate().filter_map(|(id, value)| Some((id, value.as_ref()?)))
    }
}

impl<T> Index<usize> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: usize) -> &T {
        self.get(id).expect("an id is used until its value is removed")
    }
}

impl<T> IndexMut<usize> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: usize) -> &mut T {
        self.get_mut(id).expect("an id is used until its value is removed")
    }
}
