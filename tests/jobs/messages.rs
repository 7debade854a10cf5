//! Point-to-point messages on every transport.

use crate::harness::{LIBFABRICS, Libfabric, full, full_or_sample, job};

#[test]
fn messages_cross_shared_memory() {
    for (ranks, single_copy) in [(1, "auto"), (2, "off"), (2, "on"), (5, "auto")] {
        let ended = job(ranks, "messages").set("RANKWISE_SHM_SINGLE_COPY", single_copy).succeed();
        assert_eq!((ended.sent_bytes("shm") > 0, ended.sent_bytes("ofi")), (ranks > 1, 0));
    }
}

#[test]
fn long_messages_take_frames_where_reading_another_process_is_forbidden() {
    let sent = |arguments: &str| job(2, arguments).with("RANKWISE_SHM_SINGLE_COPY=on").succeed();
    let (allowed, forbidden) =
        (sent("send-then-finalize"), sent(&format!("--forbid {} send-then-finalize", libc::SYS_process_vm_readv)));
    assert!(forbidden.sent_bytes("shm") > 320_000 && forbidden.stderr.is_empty());
    // Whether this machine allows it is not ours to say, but it is all or nothing.
    assert!(allowed.sent_bytes("shm") < 1000 || allowed.sent_bytes("shm") == forbidden.sent_bytes("shm"));
}

#[test]
fn allocated_memory_is_copied_once_with_no_system_call() {
    let forbidden = format!("--forbid {} allocated-messages", libc::SYS_process_vm_readv);
    let sent = |choice| job(2, &forbidden).set("RANKWISE_SHM_SINGLE_COPY", choice).succeed().sent_bytes("shm");
    assert!(sent("on") < 100_000 && sent("off") > 10 << 20);
    job(2, "allocated-messages").with("RANKWISE_SHM_SINGLE_COPY=on").succeed();
    job(2, "allocated-messages").succeed();
}

#[test]
fn a_receiver_reads_the_pieces_that_its_sender_may_not_write() {
    job(2, &format!("--forbid {} messages", libc::SYS_process_vm_writev)).with("RANKWISE_SHM_SINGLE_COPY=on").succeed();
}

#[test]
fn a_child_gets_its_own_copy_of_allocated_memory() {
    job(2, "fork-with-allocation").succeed();
}

#[test]
fn messages_cross_tcp_by_every_rendezvous_method() {
    for libfabric in LIBFABRICS {
        for (ranks, method) in [(3, "send"), (2, "read"), (2, "copy")] {
            let ended =
                job(ranks, "messages").networked().libfabric(libfabric).set("RANKWISE_OFI_BULK", method).succeed();
            assert!(ended.sent_bytes("ofi") > 0 && ended.sent_bytes("shm") == 0);
            assert_eq!(ended.stats[0]["registrations"]["misses"] != 0, method == "read");
        }
    }
}

#[test]
fn messages_fit_a_provider_with_small_limits() {
    for method in ["send", "read"] {
        job(2, "messages")
            .networked()
            .with("RANKWISE_MAX_MESSAGE=4k RANKWISE_UNEXPECTED_LIMIT=0")
            .set("RANKWISE_OFI_BULK", method)
            .succeed();
    }
}

/// libfabric's shm provider names remote memory by virtual address, as verbs does, where tcp takes offsets.
#[test]
fn messages_cross_other_providers() {
    for (libfabric, provider) in
        [(Libfabric::Recent, "shm"), (Libfabric::Recent, "tcp;ofi_rxm"), (Libfabric::System, "net")]
    {
        let ended = job(2, "messages").networked().libfabric(libfabric).set("FI_PROVIDER", provider).succeed();
        assert_eq!(ended.stats[0]["transports"]["ofi"]["provider"], provider);
    }
}

#[test]
fn any_source_spans_shared_memory_and_the_network() {
    let ended = job(4, "messages").with("MPIR_CVAR_NUM_CLIQUES=2").succeed();
    assert!(ended.sent_bytes("ofi") > 0 && ended.sent_bytes("shm") > 0);
}

#[test]
fn threads_share_the_device() {
    for layout in ["", "MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_NUM_CLIQUES=2"] {
        job(3, "threads").with(layout).succeed();
    }
}

#[test]
fn finalize_delivers_to_a_receiver_that_comes_late() {
    job(3, "send-then-finalize").succeed();
    for libfabric in LIBFABRICS {
        job(3, "send-then-finalize").networked().libfabric(libfabric).succeed();
    }
}

#[test]
fn a_root_that_runs_ahead_takes_bounded_memory() {
    for layout in ["", "MPIR_CVAR_DEVICE_COLLECTIVES=none", "MPIR_CVAR_NOLOCAL=1"] {
        job(2, "run-ahead").with(layout).succeed();
    }
}

#[test]
fn sleepers_are_woken() {
    for layout in ["", "MPIR_CVAR_DEVICE_COLLECTIVES=none", "MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_NUM_CLIQUES=2"] {
        job(3, "wakeups").with(layout).succeed();
    }
    job(2, "wakeups").networked().libfabric(Libfabric::System).succeed();
}

#[test]
fn steady_blocking_calls_allocate_nothing() {
    for layout in ["", "MPIR_CVAR_DEVICE_COLLECTIVES=none", "MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_NUM_CLIQUES=2"] {
        job(full_or_sample(4, 3), "steady").with(layout).succeed();
    }
}

#[test]
fn a_message_may_pass_two_gibibytes() {
    job(2, "huge").networked().succeed();
    if full() {
        job(2, "huge").with("RANKWISE_SHM_SINGLE_COPY=on").succeed();
        job(2, "huge").with("RANKWISE_SHM_SINGLE_COPY=off").succeed();
    }
}
