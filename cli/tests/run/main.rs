//! `rankwise run` and the PMI client, with real processes.

mod harness;
mod lifetime;
mod options;
mod output;
mod pmi;
