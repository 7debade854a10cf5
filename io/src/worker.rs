//! A thread that carries out a file's nonblocking accesses in order. It starts with the first.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::lock;
use crate::open_file::OpenFile;

type Task = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Worker {
    thread: Mutex<Option<(Sender<Task>, JoinHandle<()>)>>,
    /// How many tasks have not ended. It is lowered and read under the device's lock.
    unfinished: Arc<AtomicUsize>,
}

impl Worker {
    /// Gives the task back if no thread can be had.
    ///
    /// # Safety
    /// The worker is dropped before the caller's `file`, and is [idle](Self::wait_until_idle) when the instance is finalized.
    pub(crate) unsafe fn submit(&self, file: &Arc<OpenFile>, task: Task) -> Result<(), Task> {
        let mut thread = lock(&self.thread);
        if thread.is_none() {
            let ((sender, tasks), unfinished, own) = (mpsc::channel::<Task>(), self.unfinished.clone(), file.clone());
            let work = move || {
                for task in tasks {
                    task();
                    own.group.announce(|| unfinished.fetch_sub(1, Relaxed));
                }
            };
            // SAFETY: the destructor joins the thread, and the caller does the rest.
            *thread = unsafe { file.group.spawn(work) }.ok().map(|handle| (sender, handle));
        }
        let Some((sender, _)) = &*thread else { return Err(task) };
        self.unfinished.fetch_add(1, Relaxed);
        sender.send(task).expect("the thread lasts as long as the worker");
        Ok(())
    }

    /// It makes progress meanwhile, since other ranks may need this thread to run a reduction of the program's.
    pub(crate) fn wait_until_idle(&self, file: &OpenFile) {
        if lock(&self.thread).is_some() {
            file.group.wait_until(|| self.unfinished.load(Relaxed) == 0);
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((sender, handle)) = lock(&self.thread).take() {
            drop(sender);
            handle.join().expect("an access does not panic");
        }
    }
}
