//! Which basic elements a type's packed bytes hold.

use std::sync::Arc;

use crate::Primitive;

/// One period of an endless sequence of elements, so that any number of copies of a type share its signature.
#[derive(Clone, Debug)]
pub(super) enum Signature {
    Uniform(Primitive),
    Mixed(Arc<[Term]>),
}

/// A stretch of a mixed signature.
#[derive(Debug)]
pub(super) struct Term {
    signature: Signature,
    /// The packed offset at which the stretch ends.
    end: usize,
    /// The basic elements up to `end`.
    elements: usize,
}

impl Signature {
    /// The basic elements in the first `bytes` bytes, or `None` if those end inside one.
    pub(super) fn elements(&self, bytes: usize) -> Option<usize> {
        match self {
            Self::Uniform(primitive) => {
                let (whole, rest) = (bytes / primitive.size(), bytes % primitive.size());
                match primitive.members() {
                    None => (rest == 0).then_some(whole),
                    Some((value, _)) => (rest == 0 || rest == value.size()).then(|| 2 * whole + usize::from(rest > 0)),
                }
            }
            Self::Mixed(terms) => {
                let period = terms.last()?;
                let (whole, rest) = (bytes / period.end, bytes % period.end);
                let index = terms.partition_point(|term| term.end <= rest);
                let (start, before) = terms[..index].last().map_or((0, 0), |term| (term.end, term.elements));
                Some(whole * period.elements + before + terms[index].signature.elements(rest - start)?)
            }
        }
    }

    /// The inverse of [`elements`](Self::elements), or `None` if that overflows.
    pub(super) fn bytes(&self, elements: usize) -> Option<usize> {
        match self {
            Self::Uniform(primitive) => match primitive.members() {
                None => elements.checked_mul(primitive.size()),
                Some((value, _)) => {
                    (elements / 2).checked_mul(primitive.size())?.checked_add(elements % 2 * value.size())
                }
            },
            Self::Mixed(terms) => {
                let period = terms.last()?;
                let (whole, rest) = (elements / period.elements, elements % period.elements);
                let index = terms.partition_point(|term| term.elements <= rest);
                let (start, before) = terms[..index].last().map_or((0, 0), |term| (term.end, term.elements));
                whole.checked_mul(period.end)?.checked_add(start + terms[index].signature.bytes(rest - before)?)
            }
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Uniform(a), Self::Uniform(b)) => a == b,
            (Self::Mixed(a), Self::Mixed(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// Joins signatures end to end. It allocates nothing while they are all the same.
pub(super) struct SignatureBuilder {
    done: Vec<Term>,
    last: Signature,
    last_bytes: usize,
}

impl SignatureBuilder {
    pub(super) fn new() -> Self {
        Self { done: Vec::new(), last: Signature::Uniform(Primitive::Byte), last_bytes: 0 }
    }

    /// Appends `bytes` bytes of `signature`, which are a whole number of its periods.
    pub(super) fn push(&mut self, signature: &Signature, bytes: usize) {
        if self.last_bytes == 0 {
            self.last = signature.clone();
        } else if bytes > 0 && !self.last.is(signature) {
            self.close();
            self.last = signature.clone();
        }
        self.last_bytes += bytes;
    }

    pub(super) fn finish(mut self) -> Signature {
        if self.done.is_empty() {
            return self.last;
        }
        self.close();
        Signature::Mixed(self.done.into())
    }

    fn close(&mut self) {
        let (start, before) = self.done.last().map_or((0, 0), |term| (term.end, term.elements));
        let bytes = std::mem::take(&mut self.last_bytes);
        let elements = self.last.elements(bytes).expect("whole periods hold whole elements");
        self.done.push(Term { signature: self.last.clone(), end: start + bytes, elements: before + elements });
    }
}
