//! Tests over RDMA, on native verbs and on libfabric's `verbs;ofi_rxm`: on this machine's adapter if it has an active
//! one, and otherwise on soft-RoCE in an emulated guest, which all tests share and take turns on.

/// Makes each function of a [`Network`](host::Network) two tests, `NAME::verbs` and `NAME::ofi`.
macro_rules! on_both_networks {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            fn verbs() {
                super::$case(crate::host::Network::Verbs);
            }

            #[test]
            fn ofi() {
                super::$case(crate::host::Network::Ofi);
            }
        }
    )*};
}

mod failures;
#[expect(dead_code, reason = "the rest serves the jobs on loopback")]
#[path = "../jobs/harness.rs"]
mod harness;
mod host;
mod memory;
mod programs;
mod shell;
mod traffic;
mod two_hosts;
mod windows;
