//! A file: opening and closing it, its size, its settings and its pointers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};

use rankwise_core::{Class, Comm, Error, FileGroup, Group, Info, Result, ensure};

use crate::agreement::{Agreement, Call, NOTHING, SHARED};
use crate::hints::Hints;
use crate::open_file::{OpenFile, Settings};
use crate::shared_pointer::SharedPointer;
use crate::storage::{Storage, path_of};
use crate::worker::Worker;
use crate::{Direction, Mode, View, lock};

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// The pointer.
    Current,
    /// The end of the file.
    End,
}

pub(crate) struct State {
    pub(crate) settings: Arc<Settings>,
    /// The individual pointer, in etypes.
    pub(crate) position: i64,
}

/// A file that the ranks of a group have open. Offsets count etypes of its view.
///
/// Call [`close`](Self::close) before it is dropped, and [`wait_until_idle`](Self::wait_until_idle) if it is still open when
/// the instance is finalized.
pub struct File {
    /// For independent accesses, and for collective ones, which wait for other ranks. They end before the rest is dropped.
    pub(crate) workers: [Worker; 2],
    pub(crate) shared_pointer: SharedPointer,
    pub(crate) open: Arc<OpenFile>,
    pub(crate) mode: Mode,
    pub(crate) state: Mutex<State>,
}

fn hints_among(numbers: [i64; SHARED]) -> Hints {
    Hints(*numbers.first_chunk().expect("there is room for the hints"))
}

impl File {
    /// `MPI_File_open`. Rank 0 opens it first, so that one rank alone creates it.
    pub fn open(comm: &Comm, name: &[u8], mode: Mode, info: Option<&Info>) -> Result<Self> {
        let (path, hints) = (path_of(name), Hints::default().with(info));
        let group = FileGroup::new(comm, path.to_string_lossy().into())?;
        let agreement = || Agreement::on(&group, Call::Open);
        let (storage, mut shared_pointer, hints, facts) = group.in_call(Call::Open.name(), || {
            let ((), hints) =
                agreement().same("access modes", mode.bits()).sharing_roots(&hints.0).reach(mode.check())?;
            let (hints, shared_pointer) = (hints_among(hints), SharedPointer::new(group.comm())?);
            let open_first = || {
                let storage = Storage::open(path, mode, Some(hints.stripes().map(|it| it.unwrap_or(0) as u32)))?;
                let start = if mode.append { storage.size()? } else { 0 };
                let (block, is_remote) = (storage.block_bytes.cast_signed(), storage.is_remote().into());
                Ok((storage, [start.cast_signed(), shared_pointer.own_address(), block, is_remote]))
            };
            let first: Result<_> = (comm.rank() == 0).then(open_first).transpose();
            let facts = first.as_ref().ok().and_then(Option::as_ref).map_or([NOTHING; 4], |&(_, facts)| facts);
            let (first, facts) = agreement().sharing(&facts).reach(first)?;
            let own = first.map_or_else(|| Storage::open(path, mode, None), |(storage, _)| Ok(storage));
            Ok::<_, Error>((agreement().reach(own)?.0, shared_pointer, hints, facts))
        })?;
        let [position, address, block_bytes, is_remote, ..] = facts;
        shared_pointer.begin(address, position);
        let open = Arc::new(OpenFile { group, storage, file_system: (block_bytes.cast_unsigned(), is_remote != 0) });
        let settings =
            Arc::new(Settings { view: View::default(), hints, domains: open.domains(&hints), is_atomic: false });
        Ok(Self { workers: Default::default(), shared_pointer, open, mode, state: State { settings, position }.into() })
    }

    /// Waits for its nonblocking accesses.
    pub fn wait_until_idle(&self) {
        self.workers.iter().for_each(|worker| worker.wait_until_idle(&self.open));
    }

    /// Runs a collective call, after the nonblocking accesses. `body` gets what makes the call's agreements.
    fn collectively<'a, R>(
        &'a self,
        call: Call,
        body: impl FnOnce(&dyn Fn() -> Agreement<'a>) -> Result<R>,
    ) -> Result<R> {
        self.open.group.in_call(call.name(), || {
            self.wait_until_idle();
            body(&|| Agreement::on(&self.open.group, call))
        })
    }

    /// Has rank 0 alone run `action`.
    pub(crate) fn on_root<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        (self.open.group.comm().rank() == 0).then(action).transpose()
    }

    /// The collective part of `MPI_File_close`. Other processes then see what was written, but it may not be on disk yet.
    pub fn close(&self) -> Result<()> {
        self.collectively(Call::Close, |agreement| {
            let closed = agreement().reach(self.open.storage.flush()).map(drop);
            if self.mode.delete_on_close && closed.as_ref().err().is_none_or(|error| error.class() != Class::NotSame) {
                agreement().reach(self.on_root(|| self.open.storage.delete()))?;
            }
            closed
        })
    }

    /// Its ranks.
    pub fn group(&self) -> &Group {
        self.open.group.comm().group()
    }

    /// Its bytes.
    pub fn size(&self) -> Result<u64> {
        self.open.storage.size()
    }

    fn resize(&self, call: Call, size: i64, action: impl FnOnce(&Storage) -> Result<()>) -> Result<()> {
        let path = self.open.group.path();
        let check = || {
            ensure!(size >= 0, Arg, "the size is {size}; it must not be negative");
            self.mode.require(Direction::Write, path).and(self.mode.require_random_access(path))?;
            self.open.storage.exchange_with_server()
        };
        self.collectively(call, |agreement| {
            agreement().same("sizes", size).reach(check())?;
            agreement().reach(self.on_root(|| action(&self.open.storage)))?;
            self.open.storage.exchange_with_server()
        })
    }

    /// `MPI_File_set_size`.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize(Call::SetSize, size, |storage| storage.set_size(size.cast_unsigned()))
    }

    /// `MPI_File_preallocate`.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(Call::Preallocate, size, |storage| storage.preallocate(size))
    }

    /// `MPI_File_sync`.
    pub fn sync(&self) -> Result<()> {
        self.collectively(Call::Sync, |agreement| {
            agreement().reach(self.open.storage.sync())?;
            self.open.storage.exchange_with_server()
        })
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        lock(&self.state).settings.clone()
    }

    fn change(&self, change: impl FnOnce(&mut Settings)) {
        change(Arc::make_mut(&mut lock(&self.state).settings));
    }

    fn adopt(&self, hints: Hints) {
        if hints != self.settings().hints {
            self.change(|settings| (settings.hints, settings.domains) = (hints, self.open.domains(&hints)));
        }
    }

    /// `MPI_File_get_info`.
    pub fn info(&self) -> Info {
        let Settings { hints, domains, .. } = &*self.settings();
        let info = hints.to_info(domains.aggregators.len(), domains.chunk_bytes);
        info.set("filename", self.open.group.path());
        info.set("mpi_memory_alloc_kinds", "mpi,system");
        info
    }

    /// `MPI_File_set_info`.
    pub fn set_info(&self, info: Option<&Info>) -> Result<()> {
        let hints = self.settings().hints.with(info);
        let ((), hints) =
            self.collectively(Call::SetInfo, |agreement| agreement().sharing_roots(&hints.0).reach(Ok(())))?;
        self.adopt(hints_among(hints));
        Ok(())
    }

    /// `MPI_File_get_atomicity`.
    pub fn is_atomic(&self) -> bool {
        self.settings().is_atomic
    }

    /// `MPI_File_set_atomicity`. It fails on a file system without locks.
    pub fn set_atomicity(&self, is_atomic: bool) -> Result<()> {
        let try_lock = || if is_atomic { self.open.storage.locked(0..1, self.mode.write, || Ok(())) } else { Ok(()) };
        self.collectively(Call::SetAtomicity, |agreement| {
            agreement().same("flags", is_atomic.into()).reach(try_lock())
        })?;
        self.change(|settings| settings.is_atomic = is_atomic);
        Ok(())
    }

    /// Its view.
    pub fn view(&self) -> View {
        self.settings().view.clone()
    }

    /// `MPI_File_set_view`. A rank that has no valid view takes part too, so that all get its error.
    pub fn set_view(&self, view: Result<View>, representation: &[u8], info: Option<&Info>) -> Result<()> {
        let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(representation).cast_signed();
        let (hints, view) = (self.settings().hints.with(info), view.and_then(|view| view.checked(self.mode.write)));
        let (view, hints) = self.collectively(Call::SetView, |agreement| {
            agreement().same("data representations", name).sharing_roots(&hints.0).reach(view)
        })?;
        self.adopt(hints_among(hints));
        self.change(|settings| settings.view = view);
        lock(&self.state).position = 0;
        self.shared_pointer.set(0)
    }

    /// What `MPI_DISPLACEMENT_CURRENT` stands for: the shared pointer, in bytes. It is a part of `MPI_File_set_view`.
    pub fn current_displacement(&self) -> Result<i64> {
        self.byte_offset(self.collectively(Call::SetView, |agreement| {
            agreement().same("kinds of displacement", -1).reach(Ok(()))?;
            self.shared_position()
        })?)
    }

    /// `MPI_File_get_byte_offset`.
    pub fn byte_offset(&self, offset: i64) -> Result<i64> {
        let view = &self.settings().view;
        Ok(view.offset_of(view.locate(offset, 1)?.start).cast_signed())
    }

    fn target_of_seek(&self, offset: i64, whence: Whence, current: impl FnOnce() -> Result<i64>) -> Result<i64> {
        self.mode.require_random_access(self.open.group.path())?;
        let from = match whence {
            Whence::Start => 0,
            Whence::Current => current()?,
            Whence::End => self.settings().view.end_of_file(self.size()?),
        };
        let outside =
            || Error::new(Class::Arg, format_args!("an offset of {offset} from {from} lies outside the view"));
        from.checked_add(offset).filter(|&target| target >= 0).ok_or_else(outside)
    }

    /// `MPI_File_get_position`.
    pub fn position(&self) -> Result<i64> {
        self.mode.require_random_access(self.open.group.path()).map(|()| lock(&self.state).position)
    }

    /// `MPI_File_seek`.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        let target = self.target_of_seek(offset, whence, || self.position())?;
        lock(&self.state).position = target;
        Ok(())
    }

    /// `MPI_File_get_position_shared`.
    pub fn shared_position(&self) -> Result<i64> {
        self.shared_pointer.advance(0)
    }

    /// `MPI_File_seek_shared`.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        let (_, [target, ..]) = self.collectively(Call::SeekShared, |agreement| {
            agreement()
                .same("offsets", offset.rotate_left(2) ^ whence as i64)
                .reach(self.open.storage.exchange_with_server())?;
            let target = self.on_root(|| self.target_of_seek(offset, whence, || self.shared_position()));
            agreement().sharing(target.clone().ok().flatten().as_slice()).reach(target)
        })?;
        self.shared_pointer.set(target)
    }
}
