//! What can go wrong on a device, and the one way that we talk to the user.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::sys;

/// A back end's failure. The text says what happened and what to try; the runtime adds the
/// construct, the device and the variable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    /// An allocation did not fit. Freeing pooled memory may help.
    #[error("the device is out of memory")]
    OutOfMemory,
    /// A call failed, and the device is still usable.
    #[error("{0}")]
    Failed(Box<str>),
    /// A kernel faulted or the context is gone. `suspects` are the symbols of the kernels launched
    /// since the queue was last known to be sound.
    #[error("{reason}")]
    Lost { reason: Box<str>, suspects: Box<[String]> },
    /// The driver has shut down because the process is exiting.
    #[error("the driver has already shut down")]
    ShutDown,
}

impl DeviceError {
    pub fn failed(text: impl Into<String>) -> Self {
        Self::Failed(text.into().into())
    }
}

static RANK: AtomicI64 = AtomicI64::new(-1);

/// Makes every later message carry this MPI rank.
pub fn set_rank(rank: u32) {
    RANK.store(rank.into(), Ordering::Relaxed);
}

/// `ferry`, or `ferry[rank 3]` in an MPI job.
pub fn speaker() -> String {
    match RANK.load(Ordering::Relaxed) {
        -1 => "ferry".into(),
        rank => format!("ferry[rank {rank}]"),
    }
}

/// Prints `ferry: <severity>: <text>` to stderr in one write.
pub fn say(severity: &str, text: impl std::fmt::Display) {
    sys::write_stderr(&format!("{}: {severity}: {text}\n", speaker()));
}
