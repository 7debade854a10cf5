//! Persistent collectives.

use std::sync::Arc;

use rankwise_algorithms::{Form, Key};
use rankwise_device::{ContextId, Operation, Origin, PersistentId, Prepared, RankMap, Reducer, Region};

use super::staging::{RecvAccess, needs_staging};
use super::{Arguments, Counts, with_counts};
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::instance::Instance;
use crate::request::{Persistent, Request};
use crate::status::StatusKind;

/// It keeps what it needs of its communicator, which the program may free.
struct PersistentCollective {
    prepared: Prepared,
    overrides: Option<PersistentId>,
    key: Key,
    counts: Counts,
    access: RecvAccess,
    buffers: [Region; 2],
    reducer: Option<Reducer>,
    context: ContextId,
    ranks: Arc<RankMap>,
    instance: Instance,
}

impl Persistent for PersistentCollective {
    unsafe fn start(&self) -> Result<Request> {
        let ([mut send, mut recv], device) = (self.buffers.clone(), self.instance.device());
        let mut staging = None;
        if needs_staging(self.reducer.as_ref(), [&send, &recv]) {
            // SAFETY: the request keeps the staging until it has ended.
            match unsafe { self.access.stage(self.reducer.as_ref(), [&mut send, &mut recv]) } {
                Ok(staged) => staging = staged,
                Err(error) => {
                    if error.class() == Class::NoMem {
                        let bytes = send.len().max(recv.len());
                        device.fail_collectives(self.context, &self.ranks, bytes);
                    }
                    return Ok(Request::failed(error));
                }
            }
        }
        let ([send_counts, recv_counts], reducer) = (&self.counts, self.reducer.clone());
        let operation = Operation { key: self.key, send_counts, recv_counts, send, recv, reducer };
        let started = device.with_collectives(|device| {
            let overridden = self.overrides.and_then(|id| device.try_persistent(id, &operation));
            overridden
                .unwrap_or_else(|| device.start(self.prepared.clone(), operation.send.clone(), operation.recv.clone()))
        });
        Ok(Request::new(&self.instance, started, StatusKind::Other, staging))
    }
}

impl Drop for PersistentCollective {
    fn drop(&mut self) {
        if let Some(id) = self.overrides.filter(|_| !self.instance.is_finalized()) {
            self.instance.device().free_persistent(id);
        }
    }
}

impl Comm {
    /// Sets up a collective, which is itself a collective call. The buffers are not touched until it is started.
    pub fn collective_init(&self, arguments: &Arguments) -> Result<Request> {
        with_counts(arguments, |counts| {
            // SAFETY: the regions are used only once the request is started, which asks for the buffer contract.
            let operation = unsafe { self.resolve(arguments, Form::Persistent, counts) }?;
            let is_allowed = self.instance().controls().device_allowed(operation.key.collective, Form::Persistent);
            let prepared = self.device().with_collectives(|device| {
                let prepared = device.prepare(self.id, &operation, Origin::Program)?;
                Ok((is_allowed.then(|| device.add_persistent(self.id, &prepared, &operation)).flatten(), prepared))
            });
            let (overrides, prepared) = prepared.map_err(|error| Error::from_device(&error))?;
            let Operation { key, send_counts, recv_counts, send, recv, reducer } = operation;
            Ok(Request::persistent(PersistentCollective {
                prepared,
                overrides,
                key,
                counts: [send_counts, recv_counts].map(Vec::from),
                access: RecvAccess::of(self, &key),
                buffers: [send, recv],
                reducer,
                context: self.context,
                ranks: self.ranks.clone(),
                instance: self.instance().clone(),
            }))
        })
    }
}
