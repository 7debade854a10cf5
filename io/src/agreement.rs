//! The first step of every collective call on a file, and the last of many: one allreduce, in which the ranks compare their
//! calls, learn whether any has failed, and share a few numbers. It has one shape, so ranks in different calls still meet.

use rankwise_core::{Class, Error, FileGroup, Result};

/// How many numbers can be shared. All ranks get the greatest of each.
pub(crate) const SHARED: usize = 8;
/// What a rank gives for a number on which it has nothing to say.
pub(crate) const NOTHING: i64 = i64::MIN;

macro_rules! calls {
    ($($call:ident = $name:literal,)+) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Call {
            $($call,)+
        }

        const NAMES: &[&str] = &[$($name),+];
    };
}

calls! {
    Open = "MPI_File_open",
    Close = "MPI_File_close",
    SetSize = "MPI_File_set_size",
    Preallocate = "MPI_File_preallocate",
    SetInfo = "MPI_File_set_info",
    SetView = "MPI_File_set_view",
    SetAtomicity = "MPI_File_set_atomicity",
    Sync = "MPI_File_sync",
    SeekShared = "MPI_File_seek_shared",
    Read = "a collective read",
    Write = "a collective write",
    ReadOrdered = "an ordered read",
    WriteOrdered = "an ordered write",
}

impl Call {
    pub(crate) fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

/// The classes that keep their meaning on other ranks.
const CLASSES: [Class; 18] = {
    use Class::*;
    [
        Io,
        Access,
        Amode,
        Arg,
        BadFile,
        Buffer,
        Conversion,
        Count,
        FileExists,
        FileInUse,
        NoMem,
        NoSpace,
        NoSuchFile,
        ProcFailed,
        Quota,
        ReadOnly,
        Type,
        UnsupportedOperation,
    ]
};
const MESSAGE_BYTES: usize = 480;

pub(crate) struct Agreement<'a> {
    group: &'a FileGroup,
    call: Call,
    /// An argument that must be the same on all ranks, and what it is called.
    same: (&'static str, i64),
    numbers: [i64; SHARED],
}

impl<'a> Agreement<'a> {
    pub(crate) fn on(group: &'a FileGroup, call: Call) -> Self {
        Self { group, call, same: ("", 0), numbers: [NOTHING; SHARED] }
    }

    pub(crate) fn same(self, what: &'static str, value: i64) -> Self {
        Self { same: (what, value), ..self }
    }

    pub(crate) fn sharing(mut self, numbers: &[i64]) -> Self {
        self.numbers[..numbers.len()].copy_from_slice(numbers);
        self
    }

    /// Shares the numbers of rank 0 alone.
    pub(crate) fn sharing_roots(self, numbers: &[i64]) -> Self {
        if self.group.comm().rank() == 0 { self.sharing(numbers) } else { self }
    }

    /// Succeeds on all ranks or on none. A rank whose `own` part has not failed gets the error of the first whose has.
    pub(crate) fn reach<T>(self, own: Result<T>) -> Result<(T, [i64; SHARED])> {
        let Self { group, call, same: (what, value), numbers } = self;
        let (rank, path) = (i64::from(group.comm().rank()), group.path());
        // The greatest of a number's complement gives its least.
        let tagged = (call as i64) << 32 | rank;
        let mut all = [NOTHING; 5 + SHARED];
        all[..5].copy_from_slice(&[tagged, !tagged, value, !value, if own.is_err() { !rank } else { NOTHING }]);
        all[5..].copy_from_slice(&numbers);
        group.allreduce_max(&mut all)?;

        let [greatest, least, greatest_value, least_value, failed, numbers @ ..] = all;
        let [(one, one_rank), (other, other_rank)] =
            [!least, greatest].map(|it| (NAMES[(it >> 32) as usize], it as u32));
        if one != other {
            let calls = format_args!("{one} on rank {one_rank} of its group, but {other} on rank {other_rank}");
            return Err(Error::new(Class::NotSame, format_args!("the collective call on {path:?} is {calls}")));
        }
        let own = if failed == NOTHING { own? } else { return Err(spread(group, !failed as u32, own.err())) };
        if greatest_value != !least_value {
            return Err(Error::new(Class::NotSame, format_args!("the ranks give different {what} for {path:?}")));
        }
        Ok((own, numbers))
    }
}

/// Tells all ranks the error of the rank `first`.
fn spread(group: &FileGroup, first: u32, own: Option<Error>) -> Error {
    let mut bytes = [0; 1 + MESSAGE_BYTES];
    if let Some(error) = &own {
        bytes[0] = CLASSES.iter().position(|&class| class == error.class()).unwrap_or(0) as u8;
        bytes[1..].iter_mut().zip(error.to_string().bytes()).for_each(|(place, byte)| *place = byte);
    }
    let sent = group.bcast(first, &mut bytes);
    own.or(sent.err()).unwrap_or_else(|| {
        let text = String::from_utf8_lossy(&bytes[1..]);
        Error::new(CLASSES[usize::from(bytes[0])], format_args!("on rank {first}: {}", text.trim_end_matches('\0')))
    })
}
