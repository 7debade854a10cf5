//! Collective buffering: the ranks exchange their data with aggregators, which read and write long runs.
//!
//! A round begins with an alltoall, which tells each aggregator what to expect and all ranks which round comes next, so
//! rounds in which nobody has data are skipped. Two rounds are in flight, and one's messages travel while the other's chunk
//! is read or written. A rank's memory is a few chunks, whatever the file's size.

mod chunk;
mod plan;

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use rankwise_core::{Class, Error, FileGroup, Result, Transfer};

use self::chunk::{Coverage, gather, scatter};
pub(crate) use self::plan::Domains;
use self::plan::{ChunkSegment, Piece};
use crate::Direction;
use crate::memory::{Memory, scratch};
use crate::open_file::{OpenFile, Placed, Settings};

const NO_ROUND: u64 = u64::MAX;

/// What a rank tells another of a round. All but the last field are 0 unless it has a piece for that rank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    segments: u32,
    bytes: u32,
    /// The least range of the chunk that holds the piece.
    span: [u32; 2],
    next_round: u64,
}

/// The memory of a round, which every second one uses again.
#[derive(Default)]
struct Buffers {
    /// This rank's pieces end to end, if the program's buffer has gaps.
    packed: Vec<u8>,
    /// On an aggregator, the segments and the data of one batch of other ranks' pieces.
    segments: Vec<ChunkSegment>,
    data: Vec<u8>,
}

/// The transfers come first, so that they have ended before their memory is dropped.
struct Round<'a> {
    /// Those of this rank's pieces. A read's data comes with the index of its piece.
    own: Vec<(Option<usize>, Transfer<'a>)>,
    /// Those of the current batch.
    serving: Vec<Transfer<'a>>,
    pieces: Vec<Piece>,
    /// Where each piece's data is.
    places: Vec<*mut [u8]>,
    /// The other ranks that have pieces for this one, and how many of those are in the batches so far.
    clients: Vec<(u32, Header)>,
    batch: Range<usize>,
    /// Where this rank's chunk begins in the file, and the part of it that any piece touches.
    chunk: u64,
    span: Range<usize>,
    /// The tag of segments. Data has the next, and the neighbouring rounds have two others.
    tag: u32,
    buffers: Buffers,
}

struct Exchange<'a> {
    file: &'a OpenFile,
    settings: &'a Settings,
    direction: Direction,
    memory: &'a Memory,
    /// The packed offset in the view of the memory's first byte, and the bytes that no round has taken yet.
    origin: usize,
    left: Range<usize>,
    image: Vec<u8>,
    coverage: Coverage,
    done: usize,
    /// The file system's first error. The rank goes on exchanging, so that the others come to an end.
    failure: Option<Error>,
}

/// Carries out a collective access, of which no rank has a byte before `first`. The outer error is one of communication,
/// which all ranks learn of. The inner one is this rank's alone.
pub(crate) fn run(
    file: &OpenFile,
    settings: &Settings,
    direction: Direction,
    placed: &Placed,
    first: u64,
) -> Result<Result<usize>> {
    let (origin, left, memory) = (placed.packed.start, placed.packed.clone(), &placed.memory);
    let (image, coverage, done, failure) = Default::default();
    let mut exchange = Exchange { file, settings, direction, memory, origin, left, image, coverage, done, failure };
    exchange.run(settings.domains.round_of(first)).inspect_err(|error| {
        if error.class() == Class::NoMem {
            file.group.comm().fail_collectives(settings.domains.chunk_bytes as usize);
        }
    })?;
    Ok(exchange.failure.map_or(Ok(exchange.done), Err))
}

impl<'a> Exchange<'a> {
    fn group(&self) -> &'a FileGroup {
        &self.file.group
    }

    fn run(&mut self, mut number: u64) -> Result<()> {
        let (mut previous, mut spare, mut tag) = (None::<Round>, Buffers::default(), 0);
        while number != NO_ROUND || previous.is_some() {
            let mut current = None;
            if number != NO_ROUND {
                let (mut round, next) = self.begin(number, tag, std::mem::take(&mut spare))?;
                if self.direction == Direction::Read {
                    self.serve_read(&mut round)?;
                }
                (current, number, tag) = (Some(round), next, tag ^ 2);
            }
            if let Some(mut round) = std::mem::replace(&mut previous, current) {
                if self.direction == Direction::Write {
                    self.serve_write(&mut round)?;
                }
                spare = self.complete(round)?;
            }
        }
        Ok(())
    }

    /// Starts this rank's transfers for a round, and the first batch of its clients'. Returns the next round too.
    fn begin(&mut self, number: u64, tag: u32, buffers: Buffers) -> Result<(Round<'a>, u64)> {
        let (group, Settings { view, domains, .. }) = (self.group(), self.settings);
        let (pieces, me) = (domains.take_pieces(view, &mut self.left, number), group.comm().rank());
        let next_round = domains.next_round(view, &self.left).unwrap_or(NO_ROUND);
        let mut headers = vec![Header { next_round, ..Header::zeroed() }; group.comm().size() as usize];
        for Piece { aggregator, packed, segments } in &pieces {
            let span = [segments[0].offset, segments[segments.len() - 1].span().end as u32];
            headers[*aggregator as usize] =
                Header { segments: segments.len() as u32, bytes: packed.len() as u32, span, next_round };
        }
        group.alltoall(&mut headers)?;
        let next_round = headers.iter().map(|header| header.next_round).min().unwrap_or(NO_ROUND);
        let mut clients = Vec::from_iter((0..).zip(headers).filter(|(_, header)| header.bytes > 0));
        let spans = clients.iter().map(|(_, Header { span: [start, end], .. })| *start as usize..*end as usize);
        let span = spans.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end)).unwrap_or_default();
        clients.retain(|&(rank, _)| rank != me);
        let chunk =
            if span.is_empty() { 0 } else { domains.chunk_of(me, number).expect("only aggregators get pieces") };

        let (own, serving, places) = Default::default();
        let mut round = Round { own, serving, pieces, places, clients, batch: 0..0, chunk, span, tag, buffers };
        self.begin_batch(&mut round)?;
        self.place_pieces(&mut round)?;
        for (index, (piece, &place)) in
            round.pieces.iter().zip(&round.places).enumerate().filter(|(_, it)| it.0.aggregator != me)
        {
            // SAFETY: the round keeps the segments and its buffers, and the caller the program's, until the transfers have ended.
            round.own.extend(unsafe {
                let data = match self.direction {
                    Direction::Write => (None, group.send(place, piece.aggregator, tag + 1)),
                    Direction::Read => (Some(index), group.receive(place, piece.aggregator, tag + 1)),
                };
                [(None, group.send(cast_slice::<_, u8>(&piece.segments), piece.aggregator, tag)), data]
            });
        }
        Ok((round, next_round))
    }

    /// A piece's packed bytes in the program's buffer.
    fn in_memory(&self, piece: &Piece) -> Range<usize> {
        piece.packed.start - self.origin..piece.packed.end - self.origin
    }

    fn place_pieces(&self, round: &mut Round) -> Result<()> {
        let in_place = round.pieces.iter().map(|piece| self.memory.in_place(self.in_memory(piece))).collect();
        if let Some(places) = in_place {
            round.places = places;
            return Ok(());
        }
        let mut packed = scratch(&mut round.buffers.packed, round.pieces.iter().map(|piece| piece.packed.len()).sum())?;
        for piece in &round.pieces {
            let place = packed.split_off_mut(..piece.packed.len()).expect("there is room for all");
            if self.direction == Direction::Write {
                self.memory.pack(self.in_memory(piece).start, place);
            }
            round.places.push(place);
        }
        Ok(())
    }

    /// Starts to receive from the next clients, as many as fit in two chunks. One batch holds all unless pieces overlap.
    fn begin_batch(&self, round: &mut Round<'a>) -> Result<()> {
        let (mut segments, mut bytes, waiting) = (0, 0, &round.clients[round.batch.end..]);
        let fits = |(_, header): &&(u32, Header)| {
            let has_room = bytes + segments * size_of::<ChunkSegment>() <= self.settings.domains.chunk_bytes as usize;
            if has_room {
                (segments, bytes) = (segments + header.segments as usize, bytes + header.bytes as usize);
            }
            has_room
        };
        round.batch = round.batch.end..round.batch.end + waiting.iter().take_while(fits).count();
        round.buffers.segments.resize(segments, ChunkSegment::zeroed());
        let (mut segments, mut data) = (&mut round.buffers.segments[..], scratch(&mut round.buffers.data, bytes)?);
        for &(rank, header) in &round.clients[round.batch.clone()] {
            let segments = segments.split_off_mut(..header.segments as usize).expect("there is room for all");
            let data = data.split_off_mut(..header.bytes as usize).expect("there is room for all");
            // SAFETY: the round keeps its buffers, and leaves them alone until the batch's transfers have ended.
            unsafe {
                round.serving.push(self.group().receive(cast_slice_mut::<_, u8>(segments), rank, round.tag));
                round.serving.extend(
                    (self.direction == Direction::Write).then(|| self.group().receive(data, rank, round.tag + 1)),
                );
            }
        }
        Ok(())
    }

    /// Calls `serve` with each client's rank, its segments and the place for its data, a batch at a time. The last batch's
    /// transfers are left in flight.
    fn for_each_client(
        &self,
        round: &mut Round<'a>,
        mut serve: impl FnMut(u32, &[ChunkSegment], &mut [u8]) -> Option<Transfer<'a>>,
    ) -> Result<()> {
        loop {
            wait_for_all(&mut round.serving)?;
            let (mut segments, mut data) = (&round.buffers.segments[..], &mut round.buffers.data[..]);
            for &(rank, header) in &round.clients[round.batch.clone()] {
                let segments = segments.split_off(..header.segments as usize).expect("the batch has all");
                let data = data.split_off_mut(..header.bytes as usize).expect("the batch has all");
                round.serving.extend(serve(rank, segments, data));
            }
            if round.batch.end == round.clients.len() {
                return Ok(());
            }
            wait_for_all(&mut round.serving)?;
            self.begin_batch(round)?;
        }
    }

    /// The index of the piece that this rank has for itself.
    fn own_piece(&self, round: &Round) -> Option<usize> {
        round.pieces.iter().position(|piece| piece.aggregator == self.group().comm().rank())
    }

    fn serve_write(&mut self, round: &mut Round<'a>) -> Result<()> {
        let (mut buffer, mut coverage) = (std::mem::take(&mut self.image), std::mem::take(&mut self.coverage));
        let image = scratch(&mut buffer, round.span.end)?;
        coverage.reset(round.span.end);
        let mut add = |segments: &[ChunkSegment], data: &[u8]| {
            scatter(image, segments, data);
            segments.iter().for_each(|segment| coverage.add(segment));
        };
        if let Some(index) = self.own_piece(round) {
            // SAFETY: the round or the caller keeps the piece's data, and nothing writes it.
            add(&round.pieces[index].segments, unsafe { &*round.places[index] });
        }
        self.for_each_client(round, |_, segments, data| {
            add(segments, data);
            None
        })?;
        if self.failure.is_none() {
            let write =
                |run: Range<usize>| self.file.storage.write_at(&image[run.clone()], round.chunk + run.start as u64);
            self.failure = coverage.runs().try_for_each(write).err();
        }
        (self.image, self.coverage) = (buffer, coverage);
        self.done += round.pieces.iter().map(|piece| piece.packed.len()).sum::<usize>();
        Ok(())
    }

    /// A reply ends where the file does.
    fn serve_read(&mut self, round: &mut Round<'a>) -> Result<()> {
        let (mut buffer, span) = (std::mem::take(&mut self.image), round.span.clone());
        let image = scratch(&mut buffer, span.end)?;
        let read = self.file.storage.read_at(&mut image[span.clone()], round.chunk + span.start as u64);
        let present = read.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            0
        });
        let (image, tag) = (&image[..span.start + present], round.tag + 1);
        self.for_each_client(round, |rank, segments, data| {
            let len = gather(image, segments, data);
            // SAFETY: the round keeps its buffers, and leaves them alone until the batch's transfers have ended.
            Some(unsafe { self.group().send(&data[..len], rank, tag) })
        })?;
        if let Some(index) = self.own_piece(round) {
            // SAFETY: the round or the caller keeps the piece's place, and nothing else uses it.
            let len = gather(image, &round.pieces[index].segments, unsafe { &mut *round.places[index] });
            self.deliver(round, index, len);
        }
        self.image = buffer;
        Ok(())
    }

    /// Hands the program the `len` bytes that have come for a piece.
    fn deliver(&mut self, round: &Round, index: usize, len: usize) {
        let packed = self.in_memory(&round.pieces[index]);
        if self.memory.in_place(packed.clone()).is_none() {
            // SAFETY: the place is in the round's buffer, and its transfer has ended.
            let place = unsafe { &*round.places[index] };
            self.memory.unpack(packed.start, &place[..len]);
        }
        self.done += len;
    }

    fn complete(&mut self, mut round: Round<'a>) -> Result<Buffers> {
        while let Some((piece, transfer)) = round.own.pop() {
            let len = transfer.wait()?;
            piece.inspect(|&index| self.deliver(&round, index, len));
        }
        wait_for_all(&mut round.serving)?;
        Ok(round.buffers)
    }
}

fn wait_for_all(transfers: &mut Vec<Transfer>) -> Result<()> {
    transfers.drain(..).try_for_each(|transfer| transfer.wait().map(drop))
}
