//! What running device code can ask about its image and its device.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::frame::Frame;
use super::openmp::Needs;
use crate::address::{DeviceAddr, DeviceNumber, HostAddr};
use crate::config::Config;

/// The two control variables that OpenMP keeps per device. 0 leaves the choice to us.
pub struct TeamsDefaults {
    pub teams: AtomicU32,
    pub thread_limit: AtomicU32,
}

impl TeamsDefaults {
    pub fn new(config: &Config) -> Self {
        Self {
            teams: config.num_teams.unwrap_or(0).into(),
            thread_limit: config.teams_thread_limit.unwrap_or(0).into(),
        }
    }
}

/// A function and its argument.
type Destructor = (usize, u64);

pub struct Program {
    pub device: DeviceNumber,
    pub teams_defaults: Arc<TeamsDefaults>,
    pub needs: Needs,
    /// Host functions and their device versions, sorted by host address.
    pub indirect: OnceLock<Box<[(HostAddr, DeviceAddr)]>>,
    destructors: Mutex<Vec<Destructor>>,
}

impl Program {
    pub fn new(device: DeviceNumber, teams_defaults: Arc<TeamsDefaults>, needs: Needs) -> Self {
        Self { device, teams_defaults, needs, indirect: OnceLock::new(), destructors: Mutex::default() }
    }

    /// Those registered so far, oldest first.
    pub fn destructors(&self) -> MutexGuard<'_, Vec<Destructor>> {
        self.destructors.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `__cxa_atexit`. The C library would destroy device globals on the host, and at exit it would do
/// so before the host's own destructors, which may still offload.
pub extern "C" fn register_destructor(destructor: usize, argument: u64, _library: *mut c_void) -> c_int {
    let Some(frame) = Frame::current() else { return -1 };
    frame.program().destructors().push((destructor, argument));
    0
}

/// `__llvm_omp_indirect_call_lookup`: the device version of a host function, or else the same address.
pub extern "C" fn device_function(function: HostAddr) -> DeviceAddr {
    let table = Frame::current().and_then(|frame| frame.program().indirect.get()).map_or(&[][..], |table| table);
    table.binary_search_by_key(&function, |pair| pair.0).map_or(DeviceAddr(function.0), |index| table[index].1)
}
