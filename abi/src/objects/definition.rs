//! What a datatype is, apart from any handle to it: its layout, and how the program built it.

use std::ffi::c_int;
use std::sync::Arc;

use rankwise_datatype::{Layout, Primitive};

use crate::integer::Width;

pub(crate) struct Definition {
    pub(crate) layout: Arc<Layout>,
    /// There are none for a type that MPI names.
    pub(crate) contents: Option<Contents>,
    /// What one element is in `external32`.
    pub(crate) portable: Portable,
}

/// A datatype that another was built from.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) definition: Arc<Definition>,
    /// Its handle, if the program cannot free that.
    pub(crate) predefined: Option<usize>,
}

/// The arguments of a constructor, as `MPI_Type_get_contents` gives them back.
pub(crate) struct Contents {
    pub(crate) combiner: c_int,
    width: Width,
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
    pub(crate) fn integers(mut self, values: &[c_int]) -> Self {
        self.integers.extend(values);
        self
    }

    /// Records arguments that are an `int` or an `MPI_Count`.
    pub(crate) fn counts(mut self, values: &[isize]) -> Self {
        match self.width {
            Width::Plain => self.integers.extend(values.iter().map(|&value| value as c_int)),
            Width::Large => self.large_counts.extend(values),
        }
        self
    }

    /// Records arguments that are an `MPI_Aint` or an `MPI_Count`.
    pub(crate) fn bytes(mut self, values: &[isize]) -> Self {
        if self.width == Width::Plain { &mut self.addresses } else { &mut self.large_counts }.extend(values);
        self
    }
}

/// A type's basic elements, as `external32` sees them.
#[derive(Clone)]
pub(crate) enum Portable {
    /// A primitive, and its size there.
    Basic(Primitive, usize),
    /// How many elements of each of its [parts](Contents::parts) it holds, and their size there in all.
    Derived(Vec<usize>, usize),
}

impl Definition {
    /// A type that holds `counts` elements of the parts that `contents` lists.
    pub(crate) fn derived(layout: impl Into<Arc<Layout>>, contents: Contents, counts: Vec<usize>) -> Self {
        let sizes = contents.parts.iter().zip(&counts).map(|(part, count)| part.definition.portable_size() * count);
        let size = sizes.sum();
        Self { layout: layout.into(), contents: Some(contents), portable: Portable::Derived(counts, size) }
    }

    pub(crate) fn portable_size(&self) -> usize {
        let (Portable::Basic(_, size) | Portable::Derived(_, size)) = self.portable;
        size
    }

    /// Tells `visit` of the basic elements in `count` of these, in order: a primitive, its size in `external32`, and
    /// how many come in a row.
    pub(crate) fn visit(&self, count: usize, visit: &mut dyn FnMut(Primitive, usize, usize)) {
        let parts = self.contents.iter().flat_map(|contents| &contents.parts).map(|part| &part.definition);
        match &self.portable {
            _ if self.layout.size() == 0 => {}
            &Portable::Basic(primitive, size) => visit(primitive, size, count),
            Portable::Derived(counts, _) => {
                let (rounds, each) = if counts.len() == 1 { (1, count) } else { (count, 1) };
                for _ in 0..rounds {
                    parts.clone().zip(counts).for_each(|(part, count)| part.visit(count * each, visit));
                }
            }
        }
    }
}
