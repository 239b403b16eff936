//! The control variables that shape a parallel region.

use std::env;
use std::ffi::c_int;

use once_cell::race::OnceBox;

use super::league::MAX_LEAGUE_THREADS;
use super::libomp::libomp;

/// Stands for every thread limit that is no tighter than our own.
pub const NO_LIMIT: c_int = MAX_LEAGUE_THREADS.cast_signed();

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Controls {
    pub threads: c_int,
    pub thread_limit: c_int,
    pub max_active_levels: c_int,
    dynamic: c_int,
    schedule: (c_int, c_int),
}

impl Controls {
    pub fn of_this_thread() -> Self {
        let omp = libomp();
        let mut schedule = (0, 0);
        (omp.schedule)(&mut schedule.0, &mut schedule.1);
        Self {
            threads: (omp.max_threads)(),
            thread_limit: (omp.thread_limit)().min(NO_LIMIT),
            max_active_levels: (omp.max_active_levels)(),
            dynamic: (omp.dynamic)(),
            schedule,
        }
    }

    /// What a device starts with: the environment's values, whatever the host has set since.
    #[inline]
    pub fn initial() -> &'static Self {
        static INITIAL: OnceBox<Controls> = OnceBox::new();
        INITIAL.get_or_init(|| Box::new(Self::from_environment()))
    }

    /// libomp tells no one its starting values, so we read the two that matter most again. The
    /// variables are libomp's, and it has already complained of any that make no sense.
    #[cold]
    fn from_environment() -> Self {
        const STATIC_SCHEDULE: (c_int, c_int) = (1, 0);
        let value = |name| env::var(name).unwrap_or_default();
        let first_number = |name| value(name).split(',').next()?.trim().parse().ok().filter(|&number| number > 0);
        let is_set = |name| !value(name).is_empty();
        let allows_nesting = ["OMP_MAX_ACTIVE_LEVELS", "OMP_NESTED"].into_iter().any(is_set)
            || ["OMP_NUM_THREADS", "OMP_PROC_BIND"].into_iter().any(|list| value(list).contains(','));
        let now = Self::of_this_thread();
        Self {
            threads: first_number("OMP_NUM_THREADS").unwrap_or_else(|| (libomp().processors)()),
            thread_limit: first_number("OMP_THREAD_LIMIT").unwrap_or(NO_LIMIT).min(NO_LIMIT),
            max_active_levels: if allows_nesting { now.max_active_levels } else { 1 },
            dynamic: if is_set("OMP_DYNAMIC") { now.dynamic } else { 0 },
            schedule: if is_set("OMP_SCHEDULE") { now.schedule } else { STATIC_SCHEDULE },
        }
    }

    /// All but the thread limit, which libomp lets no one set.
    pub fn give_to_this_thread(&self) {
        let omp = libomp();
        (omp.set_num_threads)(self.threads);
        (omp.set_max_active_levels)(self.max_active_levels);
        (omp.set_dynamic)(self.dynamic);
        (omp.set_schedule)(self.schedule.0, self.schedule.1);
    }
}
