//! Ctrl-C during a build.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// The first signal sets `interrupt`, and a second ends the program at once.
pub(crate) fn catch(interrupt: &Arc<AtomicBool>) {
    for signal in [SIGINT, SIGTERM] {
        // A failure to register is ignored: the signal then ends the program, and the undo journal is still valid.
        let _ = flag::register_conditional_default(signal, interrupt.clone());
        let _ = flag::register(signal, interrupt.clone());
        let _ = flag::register_usize(signal, CAUGHT.clone(), signal as usize);
    }
}

/// Ends the program as the caught signal would have, so that a calling script stops too.
pub(crate) fn pass_on() {
    if let signal @ 1.. = CAUGHT.load(Relaxed) {
        let _ = low_level::emulate_default_handler(signal as i32);
    }
}
