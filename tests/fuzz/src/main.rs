//! Every fuzz target, in one program. `KMS_FUZZ_TARGET` picks one, and `seeds/` has a directory for each.
#![no_main]

mod credentials;
mod dump;
mod input;
mod requests;
mod settings;
mod wire;

use std::sync::LazyLock;

use peak_alloc::PeakAlloc;

/// Half of what the smallest container may use, and far more than any input here deserves.
const MAX_HEAP_BYTES: usize = 64 << 20;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Gives `None` for input that is refused, and panics when a property fails.
type Target = fn(&[u8]) -> Option<()>;

static TARGET: LazyLock<Target> = LazyLock::new(|| match std::env::var("KMS_FUZZ_TARGET").as_deref() {
    Ok("cookie") => credentials::cookie,
    Ok("dump") => dump::explain,
    Ok("jdbc") => settings::jdbc,
    Ok("key-body") => requests::key_body,
    Ok("name-rules") => settings::name_rules,
    Ok("postgres") => wire::postgres,
    Ok("request") => requests::head,
    Ok("token") => credentials::token,
    Ok("xml") => settings::xml,
    Ok("zookeeper") => wire::zookeeper,
    _ => panic!("set KMS_FUZZ_TARGET to the name of a directory in tests/fuzz/seeds"),
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    HEAP.reset_peak_usage();
    TARGET(data);
    assert!(HEAP.peak_usage() < MAX_HEAP_BYTES, "the heap grew to {} bytes", HEAP.peak_usage());
});
