//! The locks of the table and the pool. `tests/model_check.rs` compiles both against a module of
//! the same name whose scheduler explores interleavings.

pub use std::sync::atomic::{AtomicBool, AtomicU64};
pub use std::sync::{Condvar, Mutex, MutexGuard};

pub use crate::sys::{Holding, LockSet};

/// A panic aborts the process, so no lock is ever found poisoned.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condition.wait(guard).unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Any lock guard, kept only to be dropped: `fork` holds all our locks at once.
pub trait Held {}
impl<T> Held for T {}
