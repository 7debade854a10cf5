//! Which basic elements a type's packed bytes hold.

use std::sync::Arc;

use super::build::{Result, try_push};
use crate::Primitive;

/// One period of an endless sequence of elements, so that any number of copies of a type share its signature.
#[derive(Clone, Debug)]
pub(super) enum Signature {
    Uniform(Primitive),
    Mixed(Arc<Terms>),
}

/// Two or more terms, which may nest to any depth. Nothing here follows them by recursion.
#[derive(Debug)]
pub(super) struct Terms(Vec<Term>);

impl Drop for Terms {
    fn drop(&mut self) {
        let (mut terms, mut unfinished) = (std::mem::take(&mut self.0), Vec::new());
        loop {
            while let Some(Term { signature, .. }) = terms.pop() {
                if let Signature::Mixed(inner) = signature
                    && let Some(mut inner) = Arc::into_inner(inner)
                {
                    let outer = std::mem::replace(&mut terms, std::mem::take(&mut inner.0));
                    unfinished.extend(Some(outer).filter(|outer| !outer.is_empty()));
                }
            }
            let Some(outer) = unfinished.pop() else { return };
            terms = outer;
        }
    }
}

/// A stretch of a mixed signature.
#[derive(Debug)]
struct Term {
    signature: Signature,
    /// The packed offset at which the stretch ends.
    end: usize,
    /// The basic elements up to `end`.
    elements: usize,
}

impl Signature {
    /// The basic elements in the first `bytes` bytes, or `None` if those end inside one.
    pub(super) fn elements(&self, mut bytes: usize) -> Option<usize> {
        let (mut signature, mut total) = (self, 0);
        while bytes > 0 {
            let terms = match signature {
                Self::Mixed(terms) => &terms.0,
                Self::Uniform(primitive) => {
                    let (whole, rest) = (bytes / primitive.size(), bytes % primitive.size());
                    return match primitive.members() {
                        None => (rest == 0).then_some(total + whole),
                        Some((value, _)) => {
                            (rest == 0 || rest == value.size()).then(|| total + 2 * whole + usize::from(rest > 0))
                        }
                    };
                }
            };
            let period = terms.last()?;
            let (whole, rest) = (bytes / period.end, bytes % period.end);
            let index = terms.partition_point(|term| term.end <= rest);
            let (start, before) = terms[..index].last().map_or((0, 0), |term| (term.end, term.elements));
            (signature, bytes, total) =
                (&terms[index].signature, rest - start, total + whole * period.elements + before);
        }
        Some(total)
    }

    /// The inverse of [`elements`](Self::elements), or `None` if that overflows.
    pub(super) fn bytes(&self, mut elements: usize) -> Option<usize> {
        let (mut signature, mut total) = (self, 0_usize);
        while elements > 0 {
            let terms = match signature {
                Self::Mixed(terms) => &terms.0,
                Self::Uniform(primitive) => {
                    let (whole, rest) = primitive
                        .members()
                        .map_or((elements, 0), |(value, _)| (elements / 2, elements % 2 * value.size()));
                    return whole.checked_mul(primitive.size())?.checked_add(rest)?.checked_add(total);
                }
            };
            let period = terms.last()?;
            let (whole, rest) = (elements / period.elements, elements % period.elements);
            let index = terms.partition_point(|term| term.elements <= rest);
            let (start, before) = terms[..index].last().map_or((0, 0), |term| (term.end, term.elements));
            total = whole.checked_mul(period.end)?.checked_add(start)?.checked_add(total)?;
            (signature, elements) = (&terms[index].signature, rest - before);
        }
        Some(total)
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
    pub(super) fn push(&mut self, signature: &Signature, bytes: usize) -> Result<()> {
        if self.last_bytes == 0 {
            self.last = signature.clone();
        } else if bytes > 0 && !self.last.is(signature) {
            self.close()?;
            self.last = signature.clone();
        }
        self.last_bytes += bytes;
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Signature> {
        if self.done.is_empty() {
            return Ok(self.last);
        }
        self.close()?;
        self.done.shrink_to_fit();
        Ok(Signature::Mixed(Arc::new(Terms(self.done))))
    }

    fn close(&mut self) -> Result<()> {
        let (start, before) = self.done.last().map_or((0, 0), |term| (term.end, term.elements));
        let bytes = std::mem::take(&mut self.last_bytes);
        let elements = self.last.elements(bytes).expect("whole periods hold whole elements");
        try_push(&mut self.done, Term { signature: self.last.clone(), end: start + bytes, elements: before + elements })
    }
}
