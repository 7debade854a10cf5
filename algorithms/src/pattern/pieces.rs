//! Messages whose bytes lie in several spans.
//!
//! Short pieces are packed into one message, and long ones travel separately with no copy. The choice depends only
//! on the pieces' lengths, which both ends know.

use crate::{Builder, Side, Span};

/// Up to this many bytes, a copy at each end costs less than another message.
const PACK_LIMIT: u64 = 32 << 10;

impl Builder {
    pub(crate) fn send_pieces(&mut self, to: u32, pieces: &[Span]) {
        if let Some(whole) = adjoining(pieces).filter(|_| travel_together(pieces)) {
            self.send(to, whole);
        } else if travel_together(pieces) {
            let packed = self.scratch(total(pieces));
            self.pack(packed, pieces);
            self.send(to, packed);
        } else {
            pieces.iter().for_each(|&piece| _ = self.send(to, piece));
        }
    }

    pub(crate) fn recv_pieces(&mut self, from: u32, pieces: &[Span]) {
        if let Some(whole) = adjoining(pieces).filter(|_| travel_together(pieces)) {
            self.recv(from, whole);
        } else if travel_together(pieces) {
            let packed = self.scratch(total(pieces));
            self.recv(from, packed);
            self.unpack(pieces, packed);
        } else {
            pieces.iter().for_each(|&piece| _ = self.recv(from, piece));
        }
    }

    pub(crate) fn recv_reduce_pieces(&mut self, from: u32, dst: &[Span], local: &[Span], incoming: Side) {
        if travel_together(dst) {
            let packed = self.scratch(total(dst));
            self.recv(from, packed);
            for ((dst, arrived), &local) in places(dst, packed).zip(local) {
                self.reduce_with(dst, local, arrived, incoming);
            }
        } else {
            dst.iter().zip(local).for_each(|(&dst, &local)| _ = self.recv_reduce(from, dst, local, incoming));
        }
    }

    /// Copies `pieces` end to end into `packed`.
    pub(crate) fn pack(&mut self, packed: Span, pieces: &[Span]) {
        places(pieces, packed).for_each(|(piece, place)| _ = self.copy(place, piece));
    }

    /// Copies `packed` out to `pieces`.
    pub(crate) fn unpack(&mut self, pieces: &[Span], packed: Span) {
        places(pieces, packed).for_each(|(piece, place)| _ = self.copy(piece, place));
    }
}

fn total(pieces: &[Span]) -> u64 {
    pieces.iter().map(|piece| piece.len).sum()
}

fn travel_together(pieces: &[Span]) -> bool {
    pieces.iter().filter(|piece| piece.len > 0).count() > 1 && total(pieces) <= PACK_LIMIT
}

/// The one span that `pieces` make, if they follow one another.
fn adjoining(pieces: &[Span]) -> Option<Span> {
    let mut pieces = pieces.iter().copied().filter(|piece| piece.len > 0);
    let first = pieces.next()?;
    pieces.try_fold(first, |whole, piece| {
        (piece.buffer == whole.buffer && piece.offset == whole.end())
            .then_some(Span { len: whole.len + piece.len, ..whole })
    })
}

/// Each piece with its place in `packed`.
fn places(pieces: &[Span], packed: Span) -> impl Iterator<Item = (Span, Span)> {
    pieces.iter().scan(0, move |offset, &piece| {
        *offset += piece.len;
        Some((piece, packed.slice(*offset - piece.len, piece.len)))
    })
}
