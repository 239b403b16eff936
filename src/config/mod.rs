//! Settings, read once from the environment.

use std::path::PathBuf;

/// `OMP_TARGET_OFFLOAD`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Offload {
    Disabled,
    #[default]
    Default,
    Mandatory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Cpu,
    Cuda,
    Hip,
}

/// `FERRY_DEVICES`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceChoice {
    /// `cuda:1,cpu`: each kind with one index, or with all its devices. Empty: choose for the user.
    pub listed: Vec<(DeviceKind, Option<u32>)>,
    /// `per-rank`: of those devices, show this process one, chosen by its local rank.
    pub per_rank: bool,
}

/// This process's place in an MPI job, as its launcher gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    pub global: Option<u32>,
    pub local: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub offload: Offload,
    pub devices: DeviceChoice,
    pub rank: Rank,
    /// `FERRY_CPU_DEVICES`.
    pub cpu_devices: u32,
    /// `FERRY_POOL_LIMIT`: idle bytes per device.
    pub pool_limit: Option<usize>,
    /// `LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD`: larger blocks are not kept.
    pub largest_pooled: Option<usize>,
    /// `FERRY_DEFER_WAITS`.
    pub defer_waits: bool,
    /// `LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS`.
    pub always_attach: bool,
    /// `LIBOMPTARGET_INFO`.
    pub info: u32,
    /// `FERRY_PROFILE`: where to save a profile, with `%p`, `%r` and `%h` not yet expanded.
    pub profile: Option<PathBuf>,
    /// `FERRY_PROFILE_WASTE`: compare contents to find wasted transfers.
    pub profile_waste: bool,
    /// `LIBOMPTARGET_PROFILE`: where to write a trace.
    pub trace: Option<PathBuf>,
    /// `FERRY_CHECK`.
    pub check: bool,
    /// `FERRY_CHECK_REPORT`: a file that gets a line for each error found.
    pub check_report: Option<PathBuf>,
    /// `OMP_NUM_TEAMS`.
    pub num_teams: Option<u32>,
    /// `OMP_TEAMS_THREAD_LIMIT`.
    pub teams_thread_limit: Option<u32>,
    /// `LIBOMPTARGET_HEAP_SIZE`.
    pub heap_size: Option<usize>,
    /// `LIBOMPTARGET_STACK_SIZE`.
    pub stack_size: Option<usize>,
    /// `LIBOMPTARGET_SHARED_MEMORY_SIZE`.
    pub shared_memory_size: u32,
    /// `LIBOMPTARGET_DEVICE_RTL_DEBUG`.
    pub device_debug: u32,
    /// `LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT`.
    pub min_threads_for_low_trip_count: Option<u32>,
    /// `LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT`.
    pub reuse_blocks_for_high_trip_count: bool,
}

/// What reading the settings gave.
#[derive(Debug, Default)]
pub struct Loaded {
    pub config: Config,
    /// Misspelt names and ignored values: worth a line each, but the program goes on.
    pub warnings: Vec<String>,
    /// Values that make no sense. The program stops at its first use of a device.
    pub errors: Vec<String>,
}

impl Config {
    pub fn from_environment() -> Loaded {
        let config = Self { cpu_devices: 4, reuse_blocks_for_high_trip_count: true, ..Self::default() };
        Loaded { config, ..Loaded::default() }
    }
}
