//! Symbolic values: which inputs were combined, and how.

use std::ops::Range;

use fnv::FnvHashMap;

/// An expression over the processes' inputs. Equal expressions have equal numbers, and the first are the inputs.
pub(super) type Term = u32;

/// The contents of a cell: `term`, taken at cell `cell` of every input in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value {
    pub(super) term: Term,
    pub(super) cell: u32,
}

#[derive(Debug)]
pub(super) struct Terms {
    inputs: u32,
    /// The two sides of each term that is no input.
    sides: Vec<(Term, Term)>,
    numbers: FnvHashMap<(Term, Term), Term>,
    /// The last combination, which the next cell mostly repeats.
    latest: Option<((Term, Term), Term)>,
}

impl Terms {
    pub(super) fn new(inputs: u32) -> Self {
        Self { inputs, sides: Vec::new(), numbers: FnvHashMap::default(), latest: None }
    }

    /// `left op right`, if they are of the same cell.
    pub(super) fn combine(&mut self, left: Value, right: Value) -> Option<Value> {
        let sides = (left.term, right.term);
        let term = match self.latest {
            Some((latest, term)) if latest == sides => term,
            _ => *self.numbers.entry(sides).or_insert_with(|| {
                self.sides.push(sides);
                self.inputs + self.sides.len() as u32 - 1
            }),
        };
        self.latest = Some((sides, term));
        (left.cell == right.cell).then_some(Value { term, ..left })
    }

    /// If `term` has each of `operands` once and nothing else, whether they are in order.
    pub(super) fn is_in_order(&self, term: Term, operands: Range<u32>) -> Option<bool> {
        if term < self.inputs {
            return (operands == (term..term + 1)).then_some(true);
        }
        let (mut found, mut pending) = (Vec::new(), vec![term]);
        while let Some(term) = pending.pop().filter(|_| found.len() <= operands.len()) {
            match self.sides_of(term) {
                Some((left, right)) => pending.extend([right, left]),
                None => found.push(term),
            }
        }
        let in_order = found.is_sorted();
        found.sort_unstable();
        found.into_iter().eq(operands).then_some(in_order)
    }

    pub(super) fn show(&self, term: Term) -> String {
        // A term with no input twice is shorter than this. A faulty one may be exponentially long.
        let limit = 16 * self.inputs as usize;
        let mut text = String::new();
        self.write(term, limit, &mut text);
        text
    }

    fn write(&self, term: Term, limit: usize, text: &mut String) {
        match self.sides_of(term) {
            Some(_) if text.len() > limit => text.push('…'),
            Some((left, right)) => {
                text.push('(');
                self.write(left, limit, text);
                text.push(' ');
                self.write(right, limit, text);
                text.push(')');
            }
            None => text.push_str(&term.to_string()),
        }
    }

    fn sides_of(&self, term: Term) -> Option<(Term, Term)> {
        term.checked_sub(self.inputs).map(|index| self.sides[index as usize])
    }
}
