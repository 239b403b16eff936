//! flang's kernels. It compiles for a CPU device as for a GPU: each team runs the whole kernel,
//! and regions and loops are calls to a device runtime, which is this.

use super::initial_thread::ready_frame;
use super::league::ANY_NUMBER;
pub use super::libomp::Location;
use super::libomp::libomp;
use super::loops::Share;
pub use super::parallel::Region;
pub use super::teams::Mode;
use super::teams::{Construct, kernel_frame};
use crate::address::DeviceAddr;
use crate::backend::cpu::frame::MAX_TEAM_THREADS;

impl Mode {
    /// # Safety
    /// `environment` is a kernel's `_kernel_environment` record.
    pub(in crate::backend::cpu) unsafe fn in_environment(environment: DeviceAddr) -> Self {
        const EXECUTION_MODE_OFFSET: usize = 2;
        const SPMD: u8 = 2;
        // SAFETY: the caller's contract.
        match unsafe { (environment + EXECUTION_MODE_OFFSET).as_ptr::<u8>().read() } {
            SPMD => Self::OneRegion,
            _ => Self::General,
        }
    }
}

/// Runs `kernel` once for each team. `teams` is the clause, or 0.
#[inline(never)]
pub fn run_teams(mode: Mode, teams: u32, kernel: &(dyn Fn() + Sync)) {
    let first_demand = match (mode, kernel_frame().0.place.get().thread_limit) {
        (Mode::General, _) => 1,
        (Mode::OneRegion, MAX_TEAM_THREADS) => ANY_NUMBER,
        (Mode::OneRegion, bound) => bound,
    };
    Construct { teams, thread_limit: 0, first_demand, mode: Some(mode), body: kernel }.run();
}

/// A `parallel` construct. A clause that is not positive was not given.
pub fn parallel(region: Region<'_>, condition: bool, threads: i32, proc_bind: i32) {
    if proc_bind > 0 && ready_frame().is_some() {
        let omp = libomp();
        (omp.push_proc_bind)(region.location, (omp.global_thread_num)(region.location), proc_bind);
    }
    region.run_in_parallel(if condition { threads.try_into().unwrap_or(0) } else { 1 });
}

/// Who shares a loop, and the chunk size for each kind that does. A size of 0 gives each one block.
#[derive(Clone, Copy)]
pub struct Sharing {
    pub teams: Option<u64>,
    pub threads: Option<u64>,
}

/// Runs the calling thread's iterations of a loop that counts from 0.
#[inline]
pub fn run_loop(trips: u64, sharing: Sharing, iteration: impl Fn(u64)) {
    const ALONE: Share = Share { index: 0, of: 1 };
    let team = sharing.teams.map_or(ALONE, |_| Share::of_this_team());
    let thread = sharing.threads.map_or(ALONE, |_| Share::of_this_thread());
    for of_team in team.chunks(0..trips, sharing.teams.unwrap_or(0)) {
        for of_thread in thread.chunks(of_team, sharing.threads.unwrap_or(0)) {
            of_thread.for_each(&iteration);
        }
    }
}
