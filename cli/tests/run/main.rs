//! The `rankwise` command, the PMI client and the safe API, with real processes.

mod allocation;
mod api;
mod bench;
mod check;
mod children;
mod cluster;
mod explain;
mod files;
mod harness;
mod info;
mod job_scripts;
mod lifetime;
mod lost_ranks;
mod options;
mod output;
mod pmi;
mod pmix;
mod printed_lines;
mod profile;
mod status;
mod tune;
