//! Collectives on typed slices. Each is described once, as a [`Call`](call::Call), which is then run or started.

mod blocking;
mod call;
mod nonblocking;
mod shapes;
