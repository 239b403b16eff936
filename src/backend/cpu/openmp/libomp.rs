//! The libomp routines that we call on a kernel's behalf.

use std::ffi::{CStr, c_int, c_void};

use once_cell::race::OnceBox;

use crate::sys::LibompSymbol;

/// The compiler's `ident_t`.
#[repr(C)]
pub struct Ident {
    reserved: i32,
    flags: i32,
    more_reserved: [i32; 2],
    source: *const u8,
}

// SAFETY: it points only at constant text.
unsafe impl Sync for Ident {}

/// A construct's place in the source. Device code passes one with every call.
pub type Location<'a> = &'a Ident;

/// For the calls that we make on our own account.
pub static NOWHERE: Ident =
    Ident { reserved: 0, flags: 2, more_reserved: [0; 2], source: c";unknown;unknown;0;0;;".as_ptr().cast() };

/// libomp's number for a thread.
pub type Gtid = i32;

/// A variable of the image's in which libomp keeps a lock.
pub type CriticalName = *mut c_void;

pub type Reduce = unsafe extern "C" fn(Location, Gtid, i32, usize, *mut c_void, usize, CriticalName) -> i32;
pub type OnLock = unsafe extern "C" fn(Location, Gtid, CriticalName);
type Query = extern "C" fn() -> c_int;
type Setter = extern "C" fn(c_int);
/// Compiled code and libomp agree on a thread's number; that is all that these calls rest on.
type OnThread = extern "C" fn(Location, Gtid);

macro_rules! routines {
    ($($field:ident: $signature:ty = $name:literal,)*) => {
        pub struct Libomp {
            $(pub $field: $signature,)*
        }

        #[cold]
        fn find_all() -> Box<Libomp> {
            // SAFETY: each signature is that of libomp's definition.
            Box::new(unsafe { Libomp { $($field: find($name),)* } })
        }
    };
}

routines! {
    global_thread_num: extern "C" fn(Location) -> Gtid = c"__kmpc_global_thread_num",
    root_is_active: extern "C" fn(Location) -> c_int = c"__kmpc_in_parallel",
    fork_call: usize = c"__kmpc_fork_call",
    push_num_threads: extern "C" fn(Location, Gtid, i32) = c"__kmpc_push_num_threads",
    serialized_parallel: OnThread = c"__kmpc_serialized_parallel",
    end_serialized_parallel: OnThread = c"__kmpc_end_serialized_parallel",
    barrier: OnThread = c"__kmpc_barrier",
    critical: OnLock = c"__kmpc_critical",
    end_critical: OnLock = c"__kmpc_end_critical",
    reduce: Reduce = c"__kmpc_reduce",
    end_reduce: OnLock = c"__kmpc_end_reduce",
    reduce_nowait: Reduce = c"__kmpc_reduce_nowait",
    end_reduce_nowait: OnLock = c"__kmpc_end_reduce_nowait",
    push_proc_bind: extern "C" fn(Location, Gtid, c_int) = c"__kmpc_push_proc_bind",
    thread_num: Query = c"omp_get_thread_num",
    num_threads: Query = c"omp_get_num_threads",
    level: Query = c"omp_get_level",
    active_level: Query = c"omp_get_active_level",
    ancestor_thread_num: extern "C" fn(c_int) -> c_int = c"omp_get_ancestor_thread_num",
    team_size: extern "C" fn(c_int) -> c_int = c"omp_get_team_size",
    processors: Query = c"omp_get_num_procs",
    proc_bind: Query = c"omp_get_proc_bind",
    thread_limit: Query = c"omp_get_thread_limit",
    max_threads: Query = c"omp_get_max_threads",
    set_num_threads: Setter = c"omp_set_num_threads",
    dynamic: Query = c"omp_get_dynamic",
    set_dynamic: Setter = c"omp_set_dynamic",
    max_active_levels: Query = c"omp_get_max_active_levels",
    set_max_active_levels: Setter = c"omp_set_max_active_levels",
    schedule: extern "C" fn(&mut c_int, &mut c_int) = c"omp_get_schedule",
    set_schedule: extern "C" fn(c_int, c_int) = c"omp_set_schedule",
}

/// All are looked up at once, by the first kernel that needs any and before it starts a thread.
/// Another thread could not do it while a library constructor waits for the kernel.
#[inline]
pub fn libomp() -> &'static Libomp {
    static ROUTINES: OnceBox<Libomp> = OnceBox::new();
    ROUTINES.get_or_init(find_all)
}

/// # Safety
/// `F` is the routine's type, or `usize`.
unsafe fn find<F: Copy>(name: &'static CStr) -> F {
    // SAFETY: the caller's contract.
    unsafe { LibompSymbol::new(name) }.get().unwrap_or_else(|| panic!("a kernel needs {name:?} from LLVM's libomp"))
}
