//! The locks of the table and the pool. `tests/model_check.rs` compiles both against a module of
//! the same name whose scheduler explores interleavings.

pub use std::sync::atomic::{AtomicBool, AtomicU64};
pub use std::sync::{Condvar, Mutex, MutexGuard};

/// A panic aborts the process, so no lock is ever found poisoned.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condition.wait(guard).unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A lock for what is held for tens of nanoseconds. Releasing it is a plain store, which halves the
/// atomic operations of a launch; the price is that waiters poll.
pub type BriefLock<T> = spin::mutex::SpinMutex<T>;
pub type BriefGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

#[inline(always)]
pub fn lock_briefly<T>(lock: &BriefLock<T>) -> BriefGuard<'_, T> {
    lock.try_lock().unwrap_or_else(|| poll(lock))
}

/// Spins, then yields, then sleeps: the holder may be off its core, or mapping a million structures.
#[cold]
fn poll<T>(lock: &BriefLock<T>) -> BriefGuard<'_, T> {
    let backoff = crossbeam_utils::Backoff::new();
    loop {
        if backoff.is_completed() {
            std::thread::sleep(std::time::Duration::from_micros(20));
        } else {
            backoff.snooze();
        }
        if let Some(guard) = (!lock.is_locked()).then(|| lock.try_lock()).flatten() {
            return guard;
        }
    }
}

/// Any lock guard, kept only to be dropped: `fork` holds all our locks at once.
pub trait Held {}
impl<T> Held for T {}
