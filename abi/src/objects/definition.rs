//! What a datatype is, apart from any handle to it: its layout, and how the program built it.
//!
//! Definitions nest to any depth, so nothing here follows them by recursion.

use std::ffi::c_int;
use std::iter::zip;
use std::mem;
use std::sync::Arc;

use rankwise_core::zeroed_copy_buffer;
use rankwise_datatype::{Layout, Primitive};

use super::Datatype;
use crate::error::Result;
use crate::handle::Handle;
use crate::integer::Width;
use crate::{Abi, fallible};

pub(crate) struct Definition {
    pub(crate) layout: Arc<Layout>,
    /// There are none for a type that MPI names.
    pub(crate) contents: Option<Contents>,
    /// What one element is in `external32`.
    pub(crate) external32: External32,
}

/// A datatype that another was built from.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) definition: Arc<Definition>,
    /// Its handle, if the program cannot free that.
    pub(crate) predefined: Option<usize>,
}

impl Part {
    /// A handle for the program, which it frees unless the type is predefined.
    pub(crate) fn handle<A: Abi>(&self) -> Result<Handle<A, Datatype>> {
        self.predefined
            .map_or_else(|| Datatype::handle(self.definition.clone(), true), |bits| Ok(Handle::from_bits(bits)))
    }
}

/// The arguments of a constructor, as `MPI_Type_get_contents` gives them back.
pub(crate) struct Contents {
    pub(crate) combiner: c_int,
    pub(crate) width: Width,
    pub(crate) integers: Vec<c_int>,
    pub(crate) addresses: Vec<isize>,
    pub(crate) large_counts: Vec<isize>,
    pub(crate) parts: Vec<Part>,
}

impl Contents {
    pub(crate) fn new(combiner: c_int, width: Width, parts: impl Into<Vec<Part>>) -> Self {
        Self { combiner, width, integers: vec![], addresses: vec![], large_counts: vec![], parts: parts.into() }
    }

    /// Records arguments that are an `int` in both forms of the constructor.
    pub(crate) fn integers(mut self, values: &[c_int]) -> Result<Self> {
        fallible::extend(&mut self.integers, values.iter().copied())?;
        Ok(self)
    }

    /// Records arguments that are an `int` or an `MPI_Count`.
    pub(crate) fn counts(mut self, values: &[isize]) -> Result<Self> {
        match self.width {
            Width::Plain => fallible::extend(&mut self.integers, values.iter().map(|&value| value as c_int))?,
            Width::Large => fallible::extend(&mut self.large_counts, values.iter().copied())?,
        }
        Ok(self)
    }

    /// Records arguments that are an `MPI_Aint` or an `MPI_Count`.
    pub(crate) fn bytes(mut self, values: &[isize]) -> Result<Self> {
        let list = if self.width == Width::Plain { &mut self.addresses } else { &mut self.large_counts };
        fallible::extend(list, values.iter().copied())?;
        Ok(self)
    }
}

/// A type's basic elements, as `external32` sees them.
#[derive(Clone)]
pub(crate) enum External32 {
    /// A primitive, and its size there.
    Basic(Primitive, usize),
    /// How many elements of each of its [parts](Contents::parts) it holds, and their size there in all.
    Derived(Vec<usize>, usize),
    /// All its data is so many elements of this type, which is not [`Repeated`](Self::Repeated) itself. That lets a
    /// traversal pass over any number of levels that have one part each.
    Repeated(usize, Arc<Definition>),
}

impl Definition {
    /// A type that holds `counts` elements of the parts that `contents` lists.
    pub(crate) fn derived(layout: Arc<Layout>, contents: Contents, counts: Vec<usize>) -> Self {
        let members = zip(&counts, &contents.parts).map(|(&count, part)| (count, &part.definition));
        let mut with_data = members.clone().filter(|(count, member)| *count > 0 && member.layout.size() > 0);
        let external32 = match (with_data.next(), with_data.next()) {
            (Some((count, only)), None) => match &only.external32 {
                External32::Repeated(each, unit) => External32::Repeated(count * each, unit.clone()),
                _ => External32::Repeated(count, only.clone()),
            },
            _ => {
                let size = members.map(|(count, member)| count * member.external32_size()).sum();
                External32::Derived(counts, size)
            }
        };
        Self { layout, contents: Some(contents), external32 }
    }

    pub(crate) fn external32_size(&self) -> usize {
        match &self.external32 {
            External32::Basic(_, size) | External32::Derived(_, size) => *size,
            External32::Repeated(count, unit) => count * unit.external32_size(),
        }
    }

    fn parts(&self) -> &[Part] {
        self.contents.as_ref().map_or(&[], |contents| &contents.parts)
    }

    /// Tells `visit` of the basic elements in `count` of these, in order: a primitive, its size in `external32`, and
    /// how many come in a row.
    fn visit(&self, count: usize, visit: &mut dyn FnMut(Primitive, usize, usize)) -> Result {
        // Each entry is a type, how many of its elements are left, and the next part of the first of those.
        let mut stack = vec![(self, count, 0)];
        while let Some((definition, count, next)) = stack.pop() {
            fallible::reserve(&mut stack, 2)?;
            match &definition.external32 {
                _ if count == 0 || definition.layout.size() == 0 => {}
                &External32::Basic(primitive, size) => visit(primitive, size, count),
                External32::Repeated(each, unit) => stack.push((unit, count * each, 0)),
                External32::Derived(counts, _) => {
                    stack.push(if next + 1 < counts.len() {
                        (definition, count, next + 1)
                    } else {
                        (definition, count - 1, 0)
                    });
                    stack.push((&definition.parts()[next].definition, counts[next], 0));
                }
            }
        }
        Ok(())
    }

    /// The `packed` bytes of `count` of these, in `external32`.
    pub(crate) fn to_external32(&self, count: usize, packed: &[u8]) -> Result<Vec<u8>> {
        let (mut external, mut read, mut written) = (zeroed_copy_buffer(count * self.external32_size())?, 0, 0);
        self.visit(count, &mut |primitive, size, count| {
            primitive.to_external32(size, &packed[read..], &mut external[written..][..count * size]);
            (read, written) = (read + count * primitive.size(), written + count * size);
        })?;
        Ok(external)
    }

    /// The reverse, for as many basic elements as `external` holds whole.
    pub(crate) fn to_native(&self, external: &[u8]) -> Result<Vec<u8>> {
        let count = external.len().div_ceil(self.external32_size().max(1));
        let (mut packed, mut read, mut written) = (zeroed_copy_buffer(count * self.layout.size())?, 0, 0);
        self.visit(count, &mut |primitive, size, count| {
            let rest = external.get(read..).unwrap_or_default();
            let present = count.min(rest.len() / size);
            primitive.from_external32(size, &rest[..present * size], &mut packed[written..]);
            (read, written) = (read + count * size, written + present * primitive.size());
        })?;
        packed.truncate(written);
        Ok(packed)
    }

    /// Gives up all its references to other definitions but those that it returns.
    fn take_parts(&mut self) -> Vec<Part> {
        self.external32 = External32::Derived(Vec::new(), 0);
        self.contents.take().map(|contents| contents.parts).unwrap_or_default()
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        let (mut parts, mut unfinished) = (self.take_parts(), Vec::new());
        loop {
            while let Some(part) = parts.pop() {
                if let Some(mut inner) = Arc::into_inner(part.definition) {
                    let outer = mem::replace(&mut parts, inner.take_parts());
                    unfinished.extend(Some(outer).filter(|outer| !outer.is_empty()));
                }
            }
            let Some(outer) = unfinished.pop() else { return };
            parts = outer;
        }
    }
}
