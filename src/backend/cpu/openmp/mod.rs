//! OpenMP inside a kernel. An image is linked to the host's libomp, which knows nothing of devices,
//! so we stand between them for the calls whose answer depends on where the kernel began.
//!
//! libomp still runs every parallel region, on the host's own threads. Teams and static loops are ours.
//! We hold no lock here, and a kernel that makes no OpenMP call never reaches libomp.
//!
//! Device code can run under no frame, on a thread that a kernel created for itself. It then gets
//! libomp's behaviour.

mod controls;
pub mod fortran;
mod initial_thread;
mod league;
mod libomp;
mod loops;
mod parallel;
mod routines;
mod teams;

pub use initial_thread::{is_nowait_helper, run_as_initial_thread};

/// Our version of the libomp routine `name`, if we have one.
pub fn replacement(name: &str) -> Option<usize> {
    let function = match name {
        "__kmpc_global_thread_num" => initial_thread::global_thread_num as *const (),
        "__kmpc_push_num_threads" => parallel::push_num_threads as _,
        "__kmpc_push_num_threads_strict" => parallel::push_num_threads_strict as _,
        "__kmpc_serialized_parallel" => parallel::serialized_parallel as _,
        "__kmpc_fork_call" => parallel::fork_call as _,
        "__kmpc_push_num_teams" => teams::push_num_teams as _,
        "__kmpc_push_num_teams_51" => teams::push_num_teams_range as _,
        "__kmpc_fork_teams" => teams::fork_teams as _,
        "__kmpc_reduce" => teams::reduce::<true> as _,
        "__kmpc_end_reduce" => teams::end_reduce::<true> as _,
        "__kmpc_reduce_nowait" => teams::reduce::<false> as _,
        "__kmpc_end_reduce_nowait" => teams::end_reduce::<false> as _,
        "__kmpc_for_static_init_4" => loops::static_init::<i32, i32> as _,
        "__kmpc_for_static_init_4u" => loops::static_init::<u32, i32> as _,
        "__kmpc_for_static_init_8" => loops::static_init::<i64, i64> as _,
        "__kmpc_for_static_init_8u" => loops::static_init::<u64, i64> as _,
        "__kmpc_for_static_fini" => loops::static_fini as _,
        _ => routines::replacement(name)?,
    };
    Some(function.expose_provenance())
}

/// What an image's imports tell of its kernels.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// They create tasks, which libomp would otherwise finish after a region's frames are gone.
    tasks: bool,
    /// They change or depend on the state of libomp's current task and team, so they cannot borrow the
    /// host's. Even a barrier would wait for the host's `nowait` regions.
    own_team: bool,
}

impl Needs {
    pub fn note(&mut self, import: &str) {
        const STATEFUL: [&str; 10] = [
            "__kmpc_barrier",
            "__kmpc_cancel",
            "__kmpc_copyprivate",
            "__kmpc_omp_",
            "__kmpc_dispatch_",
            "omp_set_",
            "omp_get_schedule",
            "omp_in_final",
            "omp_in_explicit_task",
            "__kmpc_task",
        ];
        self.tasks |= import.ends_with("_task_alloc");
        self.own_team |= STATEFUL.iter().any(|prefix| import.starts_with(prefix));
    }
}
