//! Where a type's bytes lie, as a tree in which adjacent runs and nested strides are merged.

use std::sync::Arc;

use super::build::{Result, try_push};
use super::list::{List, Part, Segment};

/// A sequence of bytes in memory. [`Layout`](super::Layout) checks its bounds before it builds one, so the
/// arithmetic here wraps: a partial sum may overflow, but a byte's displacement does not.
#[derive(Clone, Debug)]
pub(super) struct Shape {
    /// The displacement that `form` is relative to.
    pub(super) origin: isize,
    /// The packed size. Only [`Shape::EMPTY`] has none, and it is never a child.
    pub(super) size: usize,
    pub(super) form: Form,
}

#[derive(Clone, Debug)]
pub(super) enum Form {
    /// Consecutive bytes.
    Run,
    /// Runs of `block` bytes, `stride` apart.
    Strided { block: usize, stride: isize },
    /// Copies of a shape that is not a run, `stride` apart.
    Repeated { child: Arc<Shape>, stride: isize },
    /// Different shapes in turn.
    List(Arc<List>),
}

/// The displacement of the `index`th of some things that lie `stride` apart.
#[inline(always)]
pub(super) fn nth(index: usize, stride: isize) -> isize {
    index.cast_signed().wrapping_mul(stride)
}

impl Shape {
    pub(super) const EMPTY: Self = Self::run(0, 0);

    pub(super) const fn run(origin: isize, size: usize) -> Self {
        Self { origin, size, form: Form::Run }
    }

    pub(super) fn is_run(&self) -> bool {
        matches!(self.form, Form::Run)
    }

    pub(super) fn shifted(self, by: isize) -> Self {
        Self { origin: self.origin.wrapping_add(by), ..self }
    }

    /// Whether a copy that lies `distance` further on just carries on this shape's own pattern.
    pub(super) fn continues_at(&self, distance: isize) -> bool {
        match &self.form {
            Form::Run => self.size.cast_signed() == distance,
            Form::Strided { block, stride } => nth(self.size / block, *stride) == distance,
            Form::Repeated { child, stride } => nth(self.size / child.size, *stride) == distance,
            Form::List(_) => false,
        }
    }

    /// `count` copies, `stride` apart.
    pub(super) fn repeated(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        if size == 0 {
            Self::EMPTY
        } else if count == 1 || self.continues_at(stride) {
            Self { size, ..self.clone() }
        } else if self.is_run() {
            Self { origin: self.origin, size, form: Form::Strided { block: self.size, stride } }
        } else {
            Self { origin: 0, size, form: Form::Repeated { child: Arc::new(self.clone()), stride } }
        }
    }

    /// The displacement of the packed byte `offset`, and how many bytes its run has from there on.
    pub(super) fn locate(&self, offset: usize) -> (isize, usize) {
        let (at, len) = match &self.form {
            Form::Run => (offset.cast_signed(), self.size - offset),
            Form::Strided { block, stride } => Self::run(0, *block).locate_among(*stride, offset),
            Form::Repeated { child, stride } => child.locate_among(*stride, offset),
            Form::List(list) => {
                let Segment { list, origin, offset, .. } = list.segment(offset);
                let part = &list.parts_from(offset)[0];
                let (at, len) = part.shape.locate(offset - part.start);
                (origin.wrapping_add(at), len)
            }
        };
        (self.origin.wrapping_add(at), len)
    }

    /// [`locate`](Self::locate) among copies of this shape that lie `stride` apart.
    pub(super) fn locate_among(&self, stride: isize, offset: usize) -> (isize, usize) {
        let (at, len) = self.locate(offset % self.size);
        (nth(offset / self.size, stride).wrapping_add(at), len)
    }
}

/// Joins shapes end to end. It allocates nothing while they form one run.
pub(super) struct ShapeBuilder {
    done: Vec<Part>,
    last: Part,
}

impl ShapeBuilder {
    pub(super) fn new() -> Self {
        Self { done: Vec::new(), last: Part { start: 0, shape: Shape::EMPTY } }
    }

    pub(super) fn push(&mut self, shape: Shape) -> Result<()> {
        let last = &mut self.last.shape;
        if shape.size == 0 {
            return Ok(());
        }
        if last.size == 0 {
            *last = shape;
        } else if last.is_run() && shape.is_run() && last.continues_at(shape.origin.wrapping_sub(last.origin)) {
            last.size += shape.size;
        } else {
            let start = self.last.start + last.size;
            try_push(&mut self.done, std::mem::replace(&mut self.last, Part { start, shape }))?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Shape> {
        let Self { done: mut parts, last } = self;
        if parts.is_empty() {
            return Ok(last.shape);
        }
        let size = last.start + last.shape.size;
        try_push(&mut parts, last)?;

        let first = &parts[0].shape;
        let stride = parts[1].shape.origin.wrapping_sub(first.origin);
        let is_regular = parts.iter().enumerate().all(|(index, Part { shape, .. })| {
            shape.is_run() && shape.size == first.size && shape.origin == first.origin.wrapping_add(nth(index, stride))
        });
        Ok(if is_regular {
            first.repeated(parts.len(), stride)
        } else {
            Shape { origin: 0, size, form: Form::List(Arc::new(List::new(parts))) }
        })
    }
}
