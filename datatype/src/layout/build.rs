//! The constructors of [`Layout`], which check all arithmetic.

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

type Result<T> = std::result::Result<T, LayoutError>;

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
    /// The extent is padded to the strictest alignment among the elements, unless one of them was resized.
    pub fn structure<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a Self)>) -> Result<Self> {
        let mut layout = Self::joined(blocks)?;
        if !layout.is_resized {
            let padding = layout.extent().wrapping_neg().rem_euclid(layout.alignment.cast_signed());
            layout.bounds = layout.bounds.stretched(padding)?;
        }
        Ok(layout)
    }

    /// The same data as `element`, with another lower bound and extent.
    pub fn resized(lower_bound: isize, extent: isize, element: &Self) -> Result<Self> {
        let bounds = Span::new(Some(lower_bound), lower_bound.checked_add(extent))?;
        Ok(Self { bounds, is_resized: true, ..element.clone() })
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
            is_resized: false,
        }
    }

    /// Whether the type map has no entry at all, so that it adds nothing to the bounds of a type that holds it.
    fn is_void(&self) -> bool {
        self.size() == 0 && !self.is_resized
    }

    fn repeated(&self, count: usize, stride: isize) -> Result<Self> {
        let signature = self.signature.clone();
        if count == 0 || self.is_void() {
            return Ok(Self { signature, ..Self::basic(Primitive::Byte, 0) });
        }
        let size = times(count, self.size().cast_signed())?;
        let last = times(count - 1, stride)?;
        Ok(Self {
            bounds: self.bounds.stretched(last)?,
            true_bounds: if size == 0 { Span::default() } else { self.true_bounds.stretched(last)? },
            shape: self.shape.repeated(count, stride),
            signature,
            ..*self
        })
    }

    fn joined<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a Self)>) -> Result<Self> {
        let (mut shape, mut signature) = (ShapeBuilder::new(), SignatureBuilder::new());
        let (mut bounds, mut true_bounds) = (None, None);
        let (mut size, mut alignment, mut is_resized) = (0_isize, 1, false);
        for (count, displacement, element) in blocks {
            let block = Self::contiguous(count, element)?;
            size = checked(size.checked_add_unsigned(block.size()))?;
            if !block.is_void() {
                block.bounds.add_to(&mut bounds, displacement)?;
            }
            if block.size() > 0 {
                block.true_bounds.add_to(&mut true_bounds, displacement)?;
            }
            alignment = alignment.max(block.alignment);
            is_resized |= block.is_resized;
            signature.push(&block.signature, block.size());
            shape.push(block.shape.shifted(displacement));
        }
        Ok(Self {
            shape: shape.finish(),
            signature: signature.finish(),
            bounds: bounds.unwrap_or_default(),
            true_bounds: true_bounds.unwrap_or_default(),
            alignment,
            is_resized,
        })
    }
}
