//! What the device does for file I/O: it names file calls in hang reports, and lets I/O threads communicate.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Instant;

use rankwise_pmi::WaitState;

use super::Device;
use crate::os::spawn_without_signals;

thread_local!(static IS_IO_THREAD: Cell<bool> = const { Cell::new(false) });

/// Whether this thread works on nonblocking file calls. Its waits are not the program's, and it runs none of the program's code.
pub(super) fn is_io_thread() -> bool {
    IS_IO_THREAD.get()
}

/// Starts a thread for nonblocking file calls. It may use a device only while that has its
/// [progress thread](Device::retain_progress_thread), which makes every call take the lock.
pub fn spawn_io_thread(body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn_without_signals("rankwise-io", || {
        IS_IO_THREAD.set(true);
        body();
    })
}

struct FileCall {
    thread: ThreadId,
    is_in_background: bool,
    name: &'static str,
    path: Arc<str>,
    began: Instant,
}

impl FileCall {
    fn in_file_system(&self) -> WaitState {
        WaitState {
            call: self.text(),
            awaited: vec![WaitState::FILE_SYSTEM],
            seconds: self.began.elapsed().as_secs(),
            is_blocked: false,
        }
    }

    fn text(&self) -> String {
        format!("{} on the file {:?}", self.name, self.path)
    }
}

/// The file calls that threads are in.
#[derive(Default)]
pub(super) struct FileCalls(Mutex<Vec<FileCall>>);

impl FileCalls {
    fn all(&self) -> MutexGuard<'_, Vec<FileCall>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state of a process whose program is in a file call, and has not answered for itself.
    pub(super) fn in_file_system(&self) -> Option<WaitState> {
        self.all().iter().find(|call| !call.is_in_background).map(FileCall::in_file_system)
    }

    /// Names the file call behind this thread's wait. The request of a nonblocking one waits for a message from `me`.
    pub(super) fn explain(&self, wait: WaitState, me: u32) -> WaitState {
        let (all, thread) = (self.all(), thread::current().id());
        match (all.iter().find(|call| call.thread == thread), all.iter().find(|call| call.is_in_background)) {
            (Some(own), _) => WaitState { call: own.text(), ..wait },
            (_, Some(other)) if wait.awaited == [me] => WaitState { call: other.text(), awaited: Vec::new(), ..wait },
            _ => wait,
        }
    }
}

impl Device {
    /// Runs `body`, during which hang reports say that this process is in the call `name` on the file at `path`.
    pub fn in_file_call<R>(&self, name: &'static str, path: &Arc<str>, body: impl FnOnce() -> R) -> R {
        let (thread, is_in_background) = (thread::current().id(), is_io_thread());
        self.file_calls.all().push(FileCall {
            thread,
            is_in_background,
            name,
            path: path.clone(),
            began: Instant::now(),
        });
        let result = body();
        let mut all = self.file_calls.all();
        all.iter().rposition(|call| call.thread == thread).map(|place| all.remove(place));
        result
    }
}
