//! The constructors of [`Layout`], which check all arithmetic.
//!
//! Bounds follow MPICH where it departs from the standard, since programs lay out their data by the extents that it gives.

use super::shape::{Shape, ShapeBuilder};
use super::signature::{Signature, SignatureBuilder};
use super::{Layout, Span};
use crate::Primitive;

/// Why a layout cannot be built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// A size, bound or extent does not fit an `isize`.
    #[error("the datatype's size or extent does not fit in 63 bits; check its counts and displacements")]
    Overflow,
    /// A subarray reaches outside its array.
    #[error("{} elements from index {} do not fit in a dimension of {}", .0.subsize, .0.start, .0.size)]
    OutsideArray(Dimension),
    /// There is no memory for the list of blocks, which needs at least this many bytes.
    #[error("cannot allocate {0} bytes to describe the datatype; use fewer blocks, or give the job more memory")]
    NoMemory(usize),
}

/// One dimension of a subarray, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// The length of the whole array.
    pub size: usize,
    /// The length of the subarray.
    pub subsize: usize,
    /// The index at which the subarray begins.
    pub start: usize,
}

/// How an array of several dimensions lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last index varies fastest, as in C.
    RowMajor,
    /// The first index varies fastest, as in Fortran.
    ColumnMajor,
}

pub(super) type Result<T> = std::result::Result<T, LayoutError>;

/// Appends to a list whose length is up to the caller.
pub(super) fn try_push<T>(list: &mut Vec<T>, entry: T) -> Result<()> {
    list.try_reserve(1).map_err(|_| LayoutError::NoMemory(2 * size_of_val(&list[..]).max(size_of::<T>())))?;
    list.push(entry);
    Ok(())
}

fn checked<T>(value: Option<T>) -> Result<T> {
    value.ok_or(LayoutError::Overflow)
}

fn times(count: usize, distance: isize) -> Result<isize> {
    checked(checked(isize::try_from(count).ok())?.checked_mul(distance))
}

impl Span {
    fn new(lower: Option<isize>, upper: Option<isize>) -> Result<Self> {
        let (lower, upper) = (checked(lower)?, checked(upper)?);
        checked(upper.checked_sub(lower)).map(|_| Self { lower, upper })
    }

    /// The bounds of this span together with a copy of it that lies `distance` away.
    fn stretched(self, distance: isize) -> Result<Self> {
        Self::new(self.lower.checked_add(distance.min(0)), self.upper.checked_add(distance.max(0)))
    }

    /// Widens `total` to cover this span, moved by `displacement`.
    fn add_to(self, total: &mut Option<Self>, displacement: isize) -> Result<()> {
        let moved = Self::new(self.lower.checked_add(displacement), self.upper.checked_add(displacement))?;
        let other = total.unwrap_or(moved);
        *total = Some(Self::new(Some(moved.lower.min(other.lower)), Some(moved.upper.max(other.upper)))?);
        Ok(())
    }
}

impl Layout {
    /// One element of a primitive type. A pair is laid out as C lays out a struct of its two members.
    pub fn primitive(primitive: Primitive) -> Self {
        let Some((value, index)) = primitive.members() else { return Self::basic(primitive, primitive.size()) };
        let index_at = value.size().next_multiple_of(index.alignment()).cast_signed();
        let pair = Self::structure([(1, 0, &Self::primitive(value)), (1, index_at, &Self::primitive(index))]);
        Self { signature: Signature::Uniform(primitive), ..pair.expect("a pair is small") }
    }

    /// `count` raw bytes.
    pub fn bytes(count: usize) -> Result<Self> {
        times(count, 1).map(|_| Self::basic(Primitive::Byte, count))
    }

    /// `count` elements in a row.
    pub fn contiguous(count: usize, element: &Self) -> Result<Self> {
        element.repeated(count, element.extent())
    }

    /// `count` blocks of `block_length` elements, whose starts lie `stride` bytes apart.
    pub fn hvector(count: usize, block_length: usize, stride: isize, element: &Self) -> Result<Self> {
        Self::contiguous(block_length, element)?.repeated(count, stride)
    }

    /// Blocks of one type of element, each given as a count and a displacement in bytes.
    pub fn hindexed(blocks: impl IntoIterator<Item = (usize, isize)>, element: &Self) -> Result<Self> {
        let joined = Self::joined(blocks.into_iter().map(|(count, displacement)| (count, displacement, element)))?;
        Ok(Self { signature: element.signature.clone(), ..joined })
    }

    /// Blocks, each given as a count, a displacement in bytes and a type of element.
    ///
    /// The extent is padded to the strictest alignment among the elements, as C pads a struct, even if some of them were
    /// resized. An element without data counts towards the bounds, unless there is no data at all.
    pub fn structure<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a Self)>) -> Result<Self> {
        let layout = Self::joined(blocks)?;
        // The remainder of a negative extent is negative, so that gets one more multiple, as it does in MPICH.
        let (alignment, rest) = (layout.alignment.cast_signed(), layout.extent() % layout.alignment.cast_signed());
        let padding = if rest == 0 { 0 } else { alignment - rest };
        Ok(Self { bounds: layout.bounds.stretched(padding)?, ..layout })
    }

    /// The same data as `element`, with another lower bound and extent.
    pub fn resized(lower_bound: isize, extent: isize, element: &Self) -> Result<Self> {
        let bounds = Span::new(Some(lower_bound), lower_bound.checked_add(extent))?;
        Ok(Self { bounds, ..element.clone() })
    }

    /// A box within an array of elements. Its bounds are those of the whole array.
    pub fn subarray(dimensions: &[Dimension], order: Order, element: &Self) -> Result<Self> {
        let (mut layout, mut stride, mut corner) = (element.clone(), element.extent(), 0_isize);
        for step in 0..dimensions.len() {
            let dimension = match order {
                Order::RowMajor => dimensions[dimensions.len() - 1 - step],
                Order::ColumnMajor => dimensions[step],
            };
            if dimension.start.checked_add(dimension.subsize).is_none_or(|end| end > dimension.size) {
                return Err(LayoutError::OutsideArray(dimension));
            }
            layout = layout.repeated(dimension.subsize, stride)?;
            corner = checked(corner.checked_add(times(dimension.start, stride)?))?;
            stride = times(dimension.size, stride)?;
        }
        Self::resized(0, stride, &Self::hindexed([(1, corner)], &layout)?)
    }

    /// `size` consecutive bytes of a basic type.
    fn basic(primitive: Primitive, size: usize) -> Self {
        let bounds = Span { lower: 0, upper: size.cast_signed() };
        Self {
            shape: Shape::run(0, size),
            signature: Signature::Uniform(primitive),
            bounds,
            true_bounds: bounds,
            alignment: primitive.alignment(),
        }
    }

    /// Copies of a type without data have no bounds, even if that type has.
    fn repeated(&self, count: usize, stride: isize) -> Result<Self> {
        let signature = self.signature.clone();
        if count == 0 || self.size() == 0 {
            return Ok(Self { signature, ..Self::basic(Primitive::Byte, 0) });
        }
        times(count, self.size().cast_signed())?;
        let last = times(count - 1, stride)?;
        Ok(Self {
            bounds: self.bounds.stretched(last)?,
            true_bounds: self.true_bounds.stretched(last)?,
            shape: self.shape.repeated(count, stride),
            signature,
            ..*self
        })
    }

    fn joined<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a Self)>) -> Result<Self> {
        let (mut shape, mut signature) = (ShapeBuilder::new(), SignatureBuilder::new());
        let (mut bounds, mut true_bounds) = (None, None);
        let (mut size, mut alignment) = (0_isize, 1);
        for (count, displacement, element) in blocks {
            let bytes = times(count, element.size().cast_signed())?;
            size = checked(size.checked_add(bytes))?;
            signature.push(&element.signature, bytes.cast_unsigned())?;
            if count > 0 {
                let last = times(count - 1, element.extent())?;
                element.bounds.stretched(last)?.add_to(&mut bounds, displacement)?;
                element.true_bounds.stretched(last)?.add_to(&mut true_bounds, displacement)?;
                alignment = alignment.max(element.alignment);
                shape.push(element.shape.repeated(count, element.extent()).shifted(displacement))?;
            }
        }
        let signature = signature.finish()?;
        Ok(match bounds.zip(true_bounds).filter(|_| size > 0) {
            Some((bounds, true_bounds)) => Self { shape: shape.finish()?, signature, bounds, true_bounds, alignment },
            None => Self { signature, ..Self::basic(Primitive::Byte, 0) },
        })
    }
}
