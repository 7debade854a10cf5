//! Packed copies of a reduction's buffers, where its datatype has gaps. The device reduces only packed elements.

use rankwise_algorithms::{Collective, Key};
use rankwise_device::{Operation, Reducer, Region};

/// What must outlive a collective, and what is left to do when it has ended.
pub(in crate::raw) struct Epilogue {
    /// The caller's output and its packed copy.
    unpack: Option<(Region, Region)>,
    _memory: [Vec<u8>; 2],
    /// Dropping a user's function runs the user's code, so the last reference must not go under the device's lock.
    _reducer: Option<Reducer>,
}

impl Epilogue {
    /// Points `send` and `recv` at packed copies, as far as `operation` needs that. `rank` is the caller's.
    #[inline(always)]
    pub(super) fn stage(
        key: &Key,
        reducer: Option<&Reducer>,
        rank: u32,
        buffers: [&mut Region; 2],
    ) -> Option<Box<Self>> {
        let plain = buffers.iter().all(|buffer| buffer.is_contiguous()) && !matches!(reducer?, Reducer::User(_));
        (!plain && reducer.is_some()).then(|| Self::copy(key, reducer, rank, buffers))
    }

    /// As [`stage`](Self::stage).
    #[inline(always)]
    pub(super) fn stage_operation(operation: &mut Operation, rank: u32) -> Option<Box<Self>> {
        Self::stage(&operation.key, operation.reducer.as_ref(), rank, [&mut operation.send, &mut operation.recv])
    }

    #[cold]
    fn copy(key: &Key, reducer: Option<&Reducer>, rank: u32, [send, recv]: [&mut Region; 2]) -> Box<Self> {
        // Swaps a buffer with gaps for a copy, and returns the copy's memory and the original.
        let substitute = |buffer: &mut Region, is_input: bool| {
            if buffer.is_contiguous() {
                return (Vec::new(), None);
            }
            let mut memory = vec![0; buffer.len()];
            // SAFETY: the epilogue keeps the memory, untouched, until the collective has ended.
            let original = std::mem::replace(buffer, unsafe { Region::bytes(memory.as_mut_ptr(), memory.len()) });
            if is_input {
                buffer.copy_from(&original);
            }
            (memory, Some(original))
        };
        let ((sent, _), (received, output)) = (substitute(send, true), substitute(recv, key.in_place));
        let has_result = key.collective != Collective::Exscan || rank > 0;
        let unpack = output.filter(|_| has_result).map(|output| (output, recv.clone()));
        Box::new(Self { unpack, _memory: [sent, received], _reducer: reducer.cloned() })
    }

    /// The collective has succeeded.
    pub(in crate::raw) fn run(&self) {
        if let Some((output, packed)) = &self.unpack {
            output.copy_from(packed);
        }
    }
}
