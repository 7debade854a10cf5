//! The process that runs the job: it joins the proxies' barriers, writes their output, and decides how the job ends.

mod ending;
mod inquiry;
mod output;
mod remote;
mod roll;
mod start;

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use rustix::process::Pid;
pub use start::launch;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use self::inquiry::Inquiry;
use self::output::Output;
use self::remote::Door;
use self::roll::{Barrier, Roll};
use self::start::Started;
use super::deadline::{Deadline, LINGER};
use super::descendants::Descendants;
use super::failure::{Failure, Verdict, Who};
use super::front::Front;
use super::link::{Link, Outbox};
use super::placement::{Placement, Site, Starter};
use super::protocol::{Exit, Order, Report, Setup, Stream, encode, nonsense};
use super::{Job, register, status};

/// So many values of the longest kind fit a frame.
const VALUES_A_FRAME: usize = 128;

/// How long `srun` has to complete its step after the job. Slurm would record a step whose `srun` is killed as cancelled.
const SRUN_GRACE: Duration = Duration::from_secs(5);

enum Event {
    Joined(u32, TcpStream),
    Heard(u32, io::Result<Report>),
    /// A piece of this host's output has been written.
    Written(u32),
    Unread(Stream),
    Asked(UnixStream),
}

enum State {
    /// Its remote shell or `srun` has started, and its proxy has yet to connect.
    Awaited(Pid, Link),
    Running(AbortHandle),
    /// Its processes are gone, but output may still come.
    Cleared(AbortHandle),
    Gone,
}

struct Host {
    site: Site,
    orders: Outbox,
    state: State,
}

struct Keeper<'a> {
    job: &'a Job,
    hosts: Vec<Host>,
    /// How many of them are not gone.
    remaining: usize,
    /// The remote shells and `srun`s through which a proxy has joined.
    joined_through: HashSet<Pid>,
    /// The host of each rank.
    homes: Vec<u32>,
    /// The task that lets proxies in, while some are awaited.
    door: Option<AbortHandle>,
    events: mpsc::UnboundedSender<Event>,
    roll: Roll,
    /// What ranks have put since the last barrier.
    values: Vec<(String, String)>,
    output: Output,
    inquiry: Inquiry,
    /// The status of the first failure.
    status: Option<u8>,
    /// The failure to explain at the end, and whether a death that comes to light later may be what caused it.
    verdict: Option<(Verdict, bool)>,
    /// The last fatal signal from outside.
    interrupted: Option<i32>,
    /// When the hosts that have not joined will be given up.
    joining: Deadline,
    /// When the hosts that still have processes will be given up. It is set once the job is ending.
    ending: Deadline,
    /// Whether the job has been killed and only its output is left, which a reader that stalls will forfeit.
    is_draining: bool,
}

impl<'a> Keeper<'a> {
    fn new(
        job: &'a Job,
        id: u32,
        placement: Placement,
        started: Vec<Started>,
        door: Option<Door>,
        setup: impl Fn(&Site) -> Setup,
    ) -> io::Result<(Self, mpsc::UnboundedReceiver<Event>)> {
        let (events, inbox) = mpsc::unbounded_channel();
        let post = || {
            let events = events.clone();
            move |event| drop(events.send(event))
        };
        // A sandbox that forbids the socket costs only `rankwise status`.
        if let (Ok(listener), post) = (status::listen(id), post()) {
            tokio::spawn(inquiry::attend(listener, move |asker| post(Event::Asked(asker))));
        }
        let (count, joined) = (started.len(), post());
        let door = door.map(|door| door.attend(count, move |host, stream| joined(Event::Joined(host, stream))));
        let mut this = Self {
            job,
            hosts: Vec::new(),
            remaining: count,
            joined_through: HashSet::new(),
            door: door.map(|door| tokio::spawn(door).abort_handle()),
            roll: Roll::new(placement.homes.len() as u32),
            values: Vec::new(),
            output: Output::start(job.label, post())?,
            inquiry: Inquiry::new(job, id, &placement),
            homes: placement.homes,
            events,
            status: None,
            verdict: None,
            interrupted: None,
            joining: Deadline::default(),
            ending: Deadline::default(),
            is_draining: false,
        };
        for ((number, site), started) in (0..).zip(placement.sites).zip(started) {
            let (orders, link) = Link::new();
            orders.send(&Order::Start(setup(&site).into()));
            let state = match started {
                Started::Forked(socket) => this.connect(number, link, register(socket)?, None),
                Started::Invited(shell) => {
                    this.joining.within(job.host_timeout);
                    State::Awaited(shell, link)
                }
            };
            this.hosts.push(Host { site, orders, state });
        }
        Ok((this, inbox))
    }

    /// Runs the job and returns its status.
    async fn run(mut self, front: Front, mut events: mpsc::UnboundedReceiver<Event>) -> Result<u8, Failure> {
        let mut child_exited = signal(SignalKind::child())?;
        let progress = self.output.progress.clone();
        self.reap();
        while self.remaining > 0 {
            tokio::select! {
                biased;
                (signal, delivered) = front.signal(), if self.interrupted != Some(libc::SIGKILL) => {
                    self.pass_signal(signal, delivered);
                }
                _ = child_exited.recv() => self.reap(),
                () = self.inquiry.deadline.passed() => self.inquiry.conclude(&self.roll),
                Some(event) = events.recv() => self.handle(event),
                () = self.joining.passed() => self.give_up_joining(),
                () = self.ending.passed() => self.give_up_ending(),
                () = progress.stalled(), if self.is_draining => {
                    (0..self.hosts.len() as u32).for_each(|host| self.dismiss(host));
                }
            }
        }
        // Proxies and remote shells exit once their connections close.
        let has_srun = self.hosts.iter().any(|host| host.site.starter == Starter::Srun);
        let _ = timeout(if has_srun { SRUN_GRACE } else { LINGER }, async {
            while Descendants::exist() && child_exited.recv().await.is_some() {
                self.reap();
            }
        })
        .await;

        // Output waits for its reader however long that takes, unless the job has been killed.
        let abandoned = async {
            let signal = match self.interrupted {
                Some(signal) => signal,
                None => front.fatal_signal().await,
            };
            if !self.is_draining {
                progress.renew();
            }
            progress.stalled().await;
            Verdict::from(Failure::Interrupted(signal)).status
        };
        tokio::select! {
            biased;
            written = self.output.finish(self.verdict.map(|(verdict, _)| verdict)) => written.map_err(Failure::Output)?,
            status = abandoned => return Ok(status),
        }
        Ok(self.status.unwrap_or(0))
    }

    fn connect(
        &self,
        host: u32,
        link: Link,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        limit: Option<Duration>,
    ) -> State {
        let events = self.events.clone();
        let carrying = link.run(stream, limit, move |report| drop(events.send(Event::Heard(host, report))));
        State::Running(tokio::spawn(carrying).abort_handle())
    }

    fn broadcast(&self, order: &Order) {
        let frame = encode(order);
        self.hosts.iter().for_each(|host| host.orders.send_frame(frame.clone()));
    }

    /// The numbers of the hosts whose states pass a test.
    fn hosts_where(&self, test: impl Fn(&State) -> bool) -> Vec<u32> {
        (0..).zip(&self.hosts).filter(|(_, host)| test(&host.state)).map(|(number, _)| number).collect()
    }

    fn awaited(&self) -> Vec<u32> {
        self.hosts_where(|state| matches!(state, State::Awaited(..)))
    }

    fn name(&self, host: u32) -> String {
        self.hosts[host as usize].site.name.clone()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Joined(host, stream) => self.welcome(host, stream),
            Event::Heard(host, _) if matches!(self.hosts[host as usize].state, State::Gone) => {}
            Event::Heard(host, report) => {
                if let Err(error) = report.and_then(|report| self.hear(host, report)) {
                    self.lose_host(host, &error);
                }
                self.check_barrier();
            }
            Event::Written(host) => self.hosts[host as usize].orders.send(&Order::Credit),
            Event::Unread(stream) => self.broadcast(&Order::Close(stream)),
            Event::Asked(asker) => {
                if self.inquiry.ask(asker) {
                    self.broadcast(&Order::Inquire);
                }
            }
        }
    }

    fn welcome(&mut self, number: u32, stream: TcpStream) {
        let Some(host) = self.hosts.get_mut(number as usize) else { return };
        self.hosts[number as usize].state = match std::mem::replace(&mut host.state, State::Gone) {
            State::Awaited(shell, link) => {
                self.joined_through.insert(shell);
                self.connect(number, link, stream, Some(self.job.host_timeout))
            }
            other => other,
        };
        if self.awaited().is_empty() {
            self.door.take().inspect(AbortHandle::abort);
        }
    }

    fn hear(&mut self, host: u32, report: Report) -> io::Result<()> {
        if report.rank().is_some_and(|rank| self.homes.get(rank as usize) != Some(&host)) {
            return Err(nonsense());
        }
        match report {
            Report::Put { key, value } => self.values.push((key, value)),
            Report::Entered(rank) => self.roll.enter(rank),
            Report::Answer(rank, answer) => self.inquiry.note(rank, answer),
            Report::Finalised(rank) => self.roll.finalise(rank),
            Report::Exited(rank, exit) => self.bury(rank, exit),
            Report::Failed { culprit, verdict } => self.fail(culprit, verdict, true),
            Report::Output(piece) => self.output.write(Some(host), piece),
            Report::Tail(piece) => self.output.hold(piece),
            Report::Cleared { killed } => {
                if killed && self.ending.is_set() {
                    self.blame_interruption();
                } else if killed {
                    self.lose_ranks_of(host, "a signal has ended the launcher's process there");
                }
                let state = &mut self.hosts[host as usize].state;
                if let State::Running(link) = state {
                    *state = State::Cleared(link.clone());
                }
                self.check_draining();
            }
            Report::Done => self.dismiss(host),
        }
        Ok(())
    }

    fn check_barrier(&mut self) {
        loop {
            match self.roll.barrier() {
                // Ranks that are being ended must not be let go on as if the lost had never been.
                _ if self.ending.is_set() && self.status.is_some() => return,
                Barrier::Open => return,
                Barrier::Over => {
                    for values in std::mem::take(&mut self.values).chunks(VALUES_A_FRAME) {
                        self.broadcast(&Order::Values(values.to_vec()));
                    }
                    return self.broadcast(&Order::Release);
                }
                Barrier::Hopeless(rank) => {
                    let host = self.name(self.homes[rank as usize]);
                    self.bury(rank, Exit::Early(Failure::Absent(Who { rank, host }).into()));
                }
            }
        }
    }
}
