//! Taking turns at work that needs the dynamic loader.
//!
//! A lock will not do. A library's constructor runs under the loader's lock and may offload; if it
//! waited for a thread that is itself waiting in `dlopen`, neither would move. So the work behind a
//! gate is safe to do twice, and the gate only makes that rare.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How long a thread waits for another before it suspects that it holds the loader's lock itself.
const PATIENCE: Duration = Duration::from_secs(2);

thread_local! {
    static MUST_NOT_WAIT: Cell<bool> = const { Cell::new(false) };
}

/// This thread opens libraries, so it may be inside the loader whenever it offloads.
pub fn note_thread_uses_loader() {
    MUST_NOT_WAIT.set(true);
}

#[derive(Default)]
pub struct Gate {
    is_taken: AtomicBool,
}

pub struct Turn<'a> {
    gate: &'a Gate,
    could_wait: bool,
}

impl Gate {
    /// `None`: go ahead all the same.
    pub fn take_turn(&self) -> Option<Turn<'_>> {
        self.take_turn_within(if MUST_NOT_WAIT.get() { Duration::ZERO } else { PATIENCE })
    }

    /// For work that seldom needs the loader, and so is worth waiting for on any thread.
    pub fn wait_for_turn(&self) -> Option<Turn<'_>> {
        self.take_turn_within(PATIENCE)
    }

    fn take_turn_within(&self, patience: Duration) -> Option<Turn<'_>> {
        let since = Instant::now();
        while self.is_taken.swap(true, Ordering::Acquire) {
            if since.elapsed() >= patience {
                return None;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        // The work may call a tool, and the tool may call us.
        Some(Turn { gate: self, could_wait: !MUST_NOT_WAIT.replace(true) })
    }

    /// In a forked child, the thread whose turn it was is gone.
    pub fn reset(&self) {
        self.is_taken.store(false, Ordering::Release);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        MUST_NOT_WAIT.set(!self.could_wait);
        self.gate.reset();
    }
}
