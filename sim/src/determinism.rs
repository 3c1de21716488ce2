//! Makes the libraries under plantmesh repeat themselves.
//!
//! chitchat, hash maps and tokio's `select!` take their seeds from the operating system, and tokio
//! mixes in a counter that belongs to the process. So this program answers `getrandom` itself, and
//! a process makes one run, on a fresh thread. That needs no compiler flag, and so survives
//! `cargo install`.

use std::cell::{Cell, RefCell};
use std::ffi::{c_uint, c_void};
use std::fmt;
use std::time::Duration;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
    static LOG_PREFIX: RefCell<Option<Prefix>> = const { RefCell::new(None) };
    static RUNNING_NODE: Cell<Option<usize>> = const { Cell::new(None) };
}

type Prefix = Box<dyn Fn(Option<usize>) -> (Duration, String)>;

/// Seeds this thread, and checks that the libraries really ask us.
pub(crate) fn seed_this_thread(seed: u64) -> bool {
    STATE.set(seed);
    let _ = std::hash::RandomState::new();
    let after_std = STATE.get();
    let _: u8 = rand::random();
    after_std != seed && STATE.get() != after_std
}

/// Stands in for the C library's, with SplitMix64. Nothing in this program needs a secret.
///
/// # Safety
/// `buffer` must be valid for `length` bytes of writes.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, _flags: c_uint) -> isize {
    for offset in 0..length {
        STATE.set(STATE.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mixed = (STATE.get() ^ STATE.get() >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        // SAFETY: the caller vouches for the buffer.
        unsafe { buffer.cast::<u8>().add(offset).write((mixed >> 56) as u8) };
    }
    length as isize
}

/// Prints the nodes' own logs, with the simulated time and the node's name. `filter` is as in
/// `RUST_LOG`.
pub fn log_to_stderr(filter: &str) {
    let prefix: fn(&mut Writer) -> fmt::Result = |line| {
        LOG_PREFIX.with_borrow(|prefix| {
            let Some(prefix) = prefix else { return Ok(()) };
            let (time, node) = prefix(RUNNING_NODE.get());
            write!(line, "{:8.3} {node:>3}", time.as_secs_f64())
        })
    };
    let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter));
    let logger = logger.with_timer(prefix).with_target(false).with_ansi(false);
    logger.with_writer(std::io::stderr).init();
}

pub(crate) fn set_log_prefix(prefix: Prefix) {
    LOG_PREFIX.set(Some(prefix));
}

/// Log lines from `work` carry this node's name.
pub(crate) fn as_node<T>(index: usize, work: impl FnOnce() -> T) -> T {
    let outer = RUNNING_NODE.replace(Some(index));
    let result = work();
    RUNNING_NODE.set(outer);
    result
}
