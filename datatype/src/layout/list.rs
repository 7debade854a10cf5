//! Lists of shapes, which can be searched, copied and dropped with little stack however deeply they nest.
//!
//! A part that has more than half of its list's bytes is the *heavy* one, as in heavy path decomposition. Any other step
//! down a shape's tree at least halves the size, so there are at most 63 of those on a path, and recursion may follow
//! them. A long path of heavy lists gets jump pointers at skew-binary distances instead, and a loop over those finds any
//! byte in a number of steps that is logarithmic in the depth.

use std::sync::Arc;

use super::shape::{Form, Shape};

/// A heavy path gets jump pointers from this length on. Shorter ones are left to recursion, which is faster.
const LONG_PATH: usize = 8;

/// Two or more shapes in turn.
#[derive(Debug)]
pub(super) struct List {
    parts: Vec<Part>,
    /// How many lists lie below this one on its heavy path.
    path_length: usize,
    jumps: Option<Box<Jumps>>,
}

#[derive(Debug)]
pub(super) struct Part {
    /// The packed offset in the list at which this part begins.
    pub(super) start: usize,
    pub(super) shape: Shape,
}

#[derive(Debug)]
struct Jumps {
    /// To the heavy part.
    near: Jump,
    /// To that, or further down the path.
    far: Jump,
}

/// A list that lies somewhere inside another.
#[derive(Clone, Debug)]
struct Jump {
    list: Arc<List>,
    /// Its packed offset in the outer list.
    start: usize,
    /// Its displacement from the outer list.
    origin: isize,
}

/// Packed bytes of a list that lie in consecutive parts of one list on its heavy path, none of which has jump pointers.
pub(super) struct Segment<'a> {
    pub(super) list: &'a List,
    /// The displacement of `list` from the outer list.
    pub(super) origin: isize,
    /// The packed offset in `list` at which the bytes begin.
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Jump {
    fn holds(&self, offset: usize) -> bool {
        (self.start..self.start + self.list.size()).contains(&offset)
    }

    fn then(&self, next: &Self) -> Self {
        Self { list: next.list.clone(), start: self.start + next.start, origin: self.origin.wrapping_add(next.origin) }
    }
}

impl Jumps {
    /// Two jumps of equal length from the heavy part merge into one.
    fn through(near: Jump) -> Self {
        let merged = || {
            let first = &near.list.jumps.as_ref()?.far;
            let second = &first.list.jumps.as_ref()?.far;
            let [top, middle, bottom] = [&near, first, second].map(|jump| jump.list.path_length);
            (top - middle == middle - bottom).then(|| near.then(first).then(second))
        };
        Self { far: merged().unwrap_or_else(|| near.clone()), near }
    }
}

impl List {
    pub(super) fn new(mut parts: Vec<Part>) -> Self {
        parts.shrink_to_fit();
        let mut new = Self { parts, path_length: 0, jumps: None };
        let heavy = new.parts.iter().find(|part| part.shape.size > new.size() / 2);
        if let Some(&Part { start, shape: Shape { origin, form: Form::List(ref list), .. } }) = heavy {
            new.path_length = list.path_length + 1;
            new.jumps = (new.path_length >= LONG_PATH)
                .then(|| Box::new(Jumps::through(Jump { list: list.clone(), start, origin })));
        }
        new
    }

    pub(super) fn size(&self) -> usize {
        self.parts.last().map_or(0, |last| last.start + last.shape.size)
    }

    /// Whether it must be entered by [`segment`](Self::segment), and not by recursion.
    #[inline(always)]
    pub(super) fn is_deep(&self) -> bool {
        self.jumps.is_some()
    }

    /// The parts from the one that holds the packed byte `offset` on.
    #[inline]
    pub(super) fn parts_from(&self, offset: usize) -> &[Part] {
        let parts = &self.parts;
        if offset == 0 { parts } else { &parts[parts.partition_point(|part| part.start <= offset) - 1..] }
    }

    /// The segment that begins at the packed byte `offset`.
    pub(super) fn segment(&self, mut offset: usize) -> Segment<'_> {
        let (mut list, mut origin) = (self, 0_isize);
        while let Some(Jumps { near, far }) = list.jumps.as_deref() {
            let Some(jump) = [far, near].into_iter().find(|jump| jump.holds(offset)) else { break };
            (list, origin, offset) = (&jump.list, origin.wrapping_add(jump.origin), offset - jump.start);
        }
        let heavy_part = list.jumps.as_ref().map(|jumps| jumps.near.start).filter(|&start| start > offset);
        Segment { list, origin, offset, len: heavy_part.unwrap_or(list.size()) - offset }
    }

    /// Gives up all of this list's references but one to its heavy part.
    fn take_heavy_part(&mut self) -> Option<Arc<Self>> {
        let Jumps { near, .. } = *self.jumps.take()?;
        self.parts.clear();
        Some(near.list)
    }
}

impl Drop for List {
    fn drop(&mut self) {
        let mut next = self.take_heavy_part();
        while let Some(mut list) = next.and_then(Arc::into_inner) {
            next = list.take_heavy_part();
        }
    }
}
