//! The PMI-1 server's rules, free of I/O.

use std::collections::{BTreeSet, HashMap};

use super::failure::Failure;
use crate::detect::OUR_LAUNCHER;
use crate::mapping;
use crate::wire::Message;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Started,
    Initialised,
    Finalised,
}

/// Who is to hear what.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Nobody,
    Sender(Message),
    Everybody(Message),
}

pub(super) struct Service {
    /// The name of the key-value space, which MPICH takes for the job's identity.
    space: String,
    values: HashMap<String, String>,
    stages: Vec<Stage>,
    in_barrier: BTreeSet<u32>,
    exited: Vec<u32>,
}

impl Service {
    pub(super) fn new(space: String, size: u32) -> Self {
        let values = HashMap::from([(mapping::KEY.to_owned(), format!("(vector,(0,1,{size}))"))]);
        Self {
            space,
            values,
            stages: vec![Stage::Started; size as usize],
            in_barrier: BTreeSet::new(),
            exited: Vec::new(),
        }
    }

    pub(super) fn handle(&mut self, rank: u32, request: &Message) -> Result<Reply, Failure> {
        let refuse =
            |problem| Failure::Protocol(rank, format!("sent the PMI request {:.40?}{problem}", request.command()));
        let field = |key| request.field(key).ok_or_else(|| refuse(format!(" without its {key}")));
        let success = |command| Message::new(command).with("rc", 0);
        Ok(Reply::Sender(match request.command() {
            "init" => {
                let accepted = field("pmi_version")? == "1";
                if accepted {
                    self.stages[rank as usize] = Stage::Initialised;
                }
                let reply = Message::new("response_to_init").with("pmi_version", 1).with("pmi_subversion", 1);
                reply.with("rc", if accepted { 0 } else { -1 }).with("launcher", OUR_LAUNCHER)
            }
            "get_maxes" => success("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", 1024),
            "get_appnum" => success("appnum").with("appnum", 0),
            "get_universe_size" => success("universe_size").with("size", self.stages.len()),
            "get_my_kvsname" => success("my_kvsname").with("kvsname", &self.space),
            "put" => {
                self.values.insert(field("key")?.to_owned(), field("value")?.to_owned());
                success("put_result")
            }
            "get" => match self.values.get(field("key")?) {
                Some(value) => success("get_result").with("value", value),
                None => Message::new("get_result").with("rc", -1).with("msg", "key_not_found"),
            },
            "want_notices" | "whereabouts" => return Ok(Reply::Nobody),
            "barrier_in" => return self.enter_barrier(rank),
            "finalize" => {
                self.stages[rank as usize] = Stage::Finalised;
                success("finalize_ack")
            }
            "abort" => {
                let code = request.field("exitcode").and_then(|code| code.parse().ok()).unwrap_or(1);
                let text =
                    request.field("text").and_then(|text| hex::decode(text).ok()).filter(|text| !text.is_empty());
                let message = text.map(|text| String::from_utf8_lossy(&text).into_owned());
                return Err(Failure::Aborted { rank, code, message });
            }
            _ => return Err(refuse(", which this launcher does not serve".to_owned())),
        }))
    }

    fn enter_barrier(&mut self, rank: u32) -> Result<Reply, Failure> {
        self.in_barrier.insert(rank);
        if self.in_barrier.len() < self.stages.len() {
            return self.check_barrier().map(|()| Reply::Nobody);
        }
        self.in_barrier.clear();
        Ok(Reply::Everybody(Message::new("barrier_out").with("rc", 0)))
    }

    /// Fails if ranks wait in a barrier that can never end.
    fn check_barrier(&self) -> Result<(), Failure> {
        match self.exited.iter().find(|rank| !self.in_barrier.contains(rank)) {
            Some(&rank) if !self.in_barrier.is_empty() => Err(Failure::Absent(rank)),
            _ => Ok(()),
        }
    }

    pub(super) fn is_finalised(&self, rank: u32) -> bool {
        self.stages[rank as usize] == Stage::Finalised
    }

    /// Notes that a rank has exited, and fails if the others cannot do without it.
    pub(super) fn leave(&mut self, rank: u32) -> Result<(), Failure> {
        self.exited.push(rank);
        if self.stages[rank as usize] == Stage::Initialised {
            Err(Failure::Unfinalized(rank))
        } else {
            self.check_barrier()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barrier_counts_each_rank_once() {
        let (mut service, enter) = (Service::new("job".into(), 2), Message::new("barrier_in"));
        for _ in 0..2 {
            assert_eq!(service.handle(1, &enter).unwrap(), Reply::Nobody);
            assert_eq!(service.handle(1, &enter).unwrap(), Reply::Nobody);
            assert!(matches!(service.handle(0, &enter), Ok(Reply::Everybody(_))));
        }
    }

    #[test]
    fn a_hopeless_barrier_fails_in_either_order() {
        let (mut service, enter) = (Service::new("job".into(), 2), Message::new("barrier_in"));
        service.leave(1).unwrap();
        assert!(matches!(service.handle(0, &enter), Err(Failure::Absent(1))));

        let mut service = Service::new("job".into(), 2);
        service.handle(0, &enter).unwrap();
        assert!(matches!(service.leave(1), Err(Failure::Absent(1))));
    }
}
