//! Values addressed by small integers, which frames and requests can carry.

use std::ops::{Index, IndexMut};

/// A vector whose vacated places are reused, most recent first. Once grown, it allocates no more.
pub(crate) struct Slab<T> {
    places: Vec<Option<T>>,
    vacant: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { places: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Slab<T> {
    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) -> u32 {
        self.insert_with(|| value)
    }

    /// Makes the value straight in its place.
    #[inline(always)]
    pub(crate) fn insert_with(&mut self, make: impl FnOnce() -> T) -> u32 {
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        let place = &mut self.places[id as usize];
        // The place is empty, so there is nothing to drop.
        std::mem::forget(place.replace(make()));
        id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.places.push(None);
        u32::try_from(self.places.len() - 1).expect("fewer than 2^32 operations are in flight")
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: u32) -> T {
        self.vacant.push(id);
        self.places[id as usize].take().expect("an id is used until its value is removed")
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> Option<&T> {
        self.places.get(id as usize)?.as_ref()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    /// A range that holds all ids in use.
    pub(crate) fn ids(&self) -> std::ops::Range<u32> {
        0..self.places.len() as u32
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.places).filter_map(|(id, place)| Some((id, place.as_ref()?)))
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        self.get(id).expect("an id is used until its value is removed")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.places[id as usize].as_mut().expect("an id is used until its value is removed")
    }
}
