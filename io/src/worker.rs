//! A thread that carries out a file's nonblocking accesses in order. It starts with the first.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use rankwise_core::FileGroup;

use crate::lock;

type Task = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Worker {
    thread: Mutex<Option<(Sender<Task>, JoinHandle<()>)>>,
    /// How many tasks have not ended.
    unfinished: Arc<(Mutex<usize>, Condvar)>,
}

impl Worker {
    /// If no thread can be had, the task runs at once.
    ///
    /// # Safety
    /// The worker is dropped before `group`, and is [idle](Self::wait_until_idle) when the instance is finalized.
    pub(crate) unsafe fn submit(&self, group: &FileGroup, task: Task) {
        let mut thread = lock(&self.thread);
        if thread.is_none() {
            let ((sender, tasks), unfinished) = (mpsc::channel::<Task>(), self.unfinished.clone());
            let work = move || {
                for task in tasks {
                    task();
                    *lock(&unfinished.0) -= 1;
                    unfinished.1.notify_all();
                }
            };
            // SAFETY: the destructor joins the thread, and the caller does the rest.
            *thread = unsafe { group.spawn(work) }.ok().map(|handle| (sender, handle));
        }
        let Some((sender, _)) = &*thread else { return task() };
        *lock(&self.unfinished.0) += 1;
        sender.send(task).expect("the thread lasts as long as the worker");
    }

    pub(crate) fn wait_until_idle(&self) {
        let (count, changed) = &*self.unfinished;
        drop(changed.wait_while(lock(count), |count| *count > 0).unwrap_or_else(PoisonError::into_inner));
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
