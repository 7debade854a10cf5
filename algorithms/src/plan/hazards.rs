//! Which earlier steps a read or a write must wait for.

use std::collections::BTreeMap;

use super::Span;

/// The uses of a stretch of bytes since it was last written.
#[derive(Clone, Copy, Debug, Default)]
struct Uses {
    writer: Option<u32>,
    /// The head of a list in [`Hazards::readers`]. Stretches that were once one share a tail, so a split copies nothing.
    readers: Option<u32>,
}

/// The latest uses of every byte of a plan's buffers.
#[derive(Debug, Default)]
pub(super) struct Hazards {
    /// For each buffer, stretches by their first bytes. Each runs up to the next.
    stretches: [BTreeMap<u64, Uses>; 3],
    /// List cells: a step, and the next cell.
    readers: Vec<(u32, Option<u32>)>,
}

impl Hazards {
    /// Notes that `step` reads `span`, and adds the steps that wrote it to `waits`.
    pub(super) fn read(&mut self, span: Span, step: u32, waits: &mut Vec<u32>) {
        for uses in isolate(&mut self.stretches[span.buffer as usize], span) {
            waits.extend(uses.writer);
            self.readers.push((step, uses.readers));
            uses.readers = Some(self.readers.len() as u32 - 1);
        }
    }

    /// Notes that `step` writes `span`, and adds the steps that last used it to `waits`.
    pub(super) fn write(&mut self, span: Span, step: u32, waits: &mut Vec<u32>) {
        let stretches = &mut self.stretches[span.buffer as usize];
        let mut count = 0;
        for uses in isolate(stretches, span) {
            // Readers have waited for the writer already.
            waits.extend(uses.writer.filter(|_| uses.readers.is_none()));
            let mut next = uses.readers;
            while let Some(cell) = next {
                let (reader, rest) = self.readers[cell as usize];
                waits.push(reader);
                next = rest;
            }
            *uses = Uses { writer: Some(step), readers: None };
            count += 1;
        }
        if count > 1 {
            stretches.extract_if(span.offset + 1..span.end(), |_, _| true).for_each(drop);
        }
    }
}

/// Splits stretches at both ends of `span`, and gives those inside it.
fn isolate(stretches: &mut BTreeMap<u64, Uses>, span: Span) -> impl Iterator<Item = &mut Uses> {
    for at in [span.offset, span.end()] {
        match stretches.range(..=at).next_back() {
            Some((&start, _)) if start == at => {}
            before => _ = stretches.insert(at, before.map(|(_, &uses)| uses).unwrap_or_default()),
        }
    }
    stretches.range_mut(span.offset..span.end()).map(|(_, uses)| uses)
}
