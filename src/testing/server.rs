//! As much of a PMI-1 server as Rankwise's own ranks ask for.
//!
//! The launcher's server forks and takes over signals, so it cannot run inside a test harness.

use std::collections::HashMap;

/// What follows from a request.
pub(super) enum Reply {
    Nobody,
    Sender(String),
    Everybody(String),
}

pub(super) struct Server {
    values: HashMap<String, String>,
    in_barrier: usize,
    finalized: Vec<bool>,
}

impl Server {
    pub(super) fn new(ranks: usize) -> Self {
        let values = [("PMI_process_mapping".into(), format!("(vector,(0,1,{ranks}))"))].into();
        Self { values, in_barrier: 0, finalized: vec![false; ranks] }
    }

    pub(super) fn is_finalized(&self, rank: usize) -> bool {
        self.finalized[rank]
    }

    /// Answers one line, or says why the job must end.
    pub(super) fn handle(&mut self, rank: usize, request: &str) -> Result<Reply, String> {
        let field = |key| request.split(' ').find_map(|field| field.strip_prefix(key)).unwrap_or_default();
        let ranks = self.finalized.len();
        Ok(Reply::Sender(match field("cmd=") {
            "init" => "cmd=response_to_init pmi_version=1 pmi_subversion=1".into(),
            "get_my_kvsname" => "cmd=my_kvsname kvsname=test".into(),
            "get_appnum" => "cmd=appnum appnum=0".into(),
            "get_universe_size" => format!("cmd=universe_size size={ranks}"),
            "put" => {
                self.values.insert(field("key=").into(), field("value=").into());
                "cmd=put_result".into()
            }
            "get" => match self.values.get(field("key=")) {
                Some(value) => format!("cmd=get_result value={value}"),
                None => "cmd=get_result rc=-1".into(),
            },
            "barrier_in" => {
                self.in_barrier = (self.in_barrier + 1) % ranks;
                return Ok(if self.in_barrier == 0 {
                    Reply::Everybody("cmd=barrier_out".into())
                } else {
                    Reply::Nobody
                });
            }
            "finalize" => {
                self.finalized[rank] = true;
                "cmd=finalize_ack".into()
            }
            "abort" => return Err(format!("rank {rank} aborted with status {}", field("exitcode="))),
            _ => return Err(format!("rank {rank} sent the unknown PMI request {request:?}")),
        }))
    }
}
