//! One device's private copy of an image: its symbols, constructors, destructors and kernels.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::shared_object::SharedObject;
use super::{call, frame, imports, relink};
use crate::address::{DeviceAddr, DeviceNumber, HostAddr};
use crate::backend::{Convention, Kernel, Launch, Module, Result};
use crate::error::DeviceError;

/// Arguments travel on the stack, and this many take 32 KiB of it.
const MAX_ARGUMENTS: usize = 4096;

/// What code in an image can ask about the image.
pub struct Program {
    pub device: DeviceNumber,
    /// Host functions and their device versions, sorted by host address.
    indirect: OnceLock<Box<[(HostAddr, DeviceAddr)]>>,
    /// Functions and their arguments, from `__cxa_atexit`.
    registered_destructors: Mutex<Vec<(usize, u64)>>,
}

pub struct CpuModule {
    program: Arc<Program>,
    object: SharedObject,
    exports: FxHashMap<Box<[u8]>, Range<usize>>,
    constructors: Range<usize>,
    destructors: Range<usize>,
    /// Constructors have run, and destructors have not.
    live: AtomicBool,
}

impl CpuModule {
    pub fn load(image: &[u8], device: DeviceNumber) -> Result<Self> {
        let relink::Relinked { bytes, exports, constructors, destructors } =
            relink::relink(image, imports::replacement).map_err(|error| {
                DeviceError::failed(format!("the CPU image is damaged ({error}); rebuild the program"))
            })?;
        // SAFETY: the program registered this image as its own code.
        let object = unsafe { SharedObject::load(&bytes) }
            .map_err(|reason| DeviceError::failed(format!("the CPU image does not load: {reason}")))?;
        let program = Arc::new(Program { device, indirect: OnceLock::new(), registered_destructors: Mutex::default() });
        Ok(Self { program, object, exports, constructors, destructors, live: AtomicBool::new(false) })
    }

    fn export(&self, name: &CStr) -> Option<(DeviceAddr, usize)> {
        self.exports.get(name.to_bytes()).map(|span| (DeviceAddr(self.object.base) + span.start, span.len()))
    }

    /// The contents of `.init_array` or `.fini_array`.
    fn functions(&self, array: &Range<usize>) -> &[usize] {
        let start = DeviceAddr(self.object.base) + array.start;
        // SAFETY: the image's dynamic section gave this range, and the loader has relocated it.
        unsafe { std::slice::from_raw_parts(start.as_ptr(), array.len() / size_of::<usize>()) }
    }
}

impl Module for CpuModule {
    fn global(&self, name: &CStr) -> Result<Option<(DeviceAddr, usize)>> {
        Ok(self.export(name))
    }

    fn kernel(&self, name: &CStr) -> Result<Option<Kernel>> {
        let kernel = |(entry, _)| Kernel(Box::new(CpuKernel { entry, program: Arc::clone(&self.program) }));
        Ok(self.export(name).map(kernel))
    }

    fn start(&mut self, indirect: &[(HostAddr, DeviceAddr)]) -> Result<()> {
        self.program.indirect.get_or_init(|| indirect.into());
        frame::run_on_device(&self.program, || {
            for &constructor in self.functions(&self.constructors) {
                // SAFETY: a constructor takes `argc`, `argv` and `envp`, and a device has none.
                unsafe { call::with_words(constructor, &[]) };
            }
            self.live.store(true, Ordering::Release);
        })
    }

    fn finish(&self) {
        if !self.live.swap(false, Ordering::AcqRel) {
            return;
        }
        let latest = || self.program.registered_destructors.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let listed = self.functions(&self.destructors).iter().rev().map(|&destructor| (destructor, 0));
        // This fails only inside kernels nested to the limit, and then there is no one to tell.
        let _ = frame::run_on_device(&self.program, || {
            for (destructor, argument) in std::iter::from_fn(latest).chain(listed) {
                // SAFETY: the image gave us this function to call once, with this argument.
                unsafe { call::with_words(destructor, &[argument]) };
            }
        });
    }
}

impl Drop for CpuModule {
    fn drop(&mut self) {
        self.finish();
    }
}

pub struct CpuKernel {
    entry: DeviceAddr,
    program: Arc<Program>,
}

impl CpuKernel {
    #[inline]
    pub fn run(&self, launch: Launch<'_>) -> Result<(u32, u32)> {
        let arguments = &*launch.arguments;
        if arguments.len() > MAX_ARGUMENTS {
            return Err(too_many_arguments(arguments.len()));
        }
        // SAFETY: the compiler built the kernel and its launch to match, in this convention.
        frame::run_on_device(&self.program, || unsafe {
            match launch.convention {
                Convention::Plain | Convention::EnvironmentFirst => call::with_words(self.entry.0, arguments),
                Convention::EnvironmentLast => call_with_slots(self.entry, arguments),
            }
        })?;
        Ok((0, 0))
    }
}

/// # Safety
/// The kernel takes one array: the address of each of these arguments.
#[inline(never)]
unsafe fn call_with_slots(kernel: DeviceAddr, arguments: &[u64]) {
    let slots: SmallVec<[*const u64; 64]> = arguments.iter().map(std::ptr::from_ref).collect();
    // SAFETY: the caller's contract.
    unsafe { call::with_words(kernel.0, &[slots.as_ptr().expose_provenance() as u64]) };
}

#[cold]
fn too_many_arguments(count: usize) -> DeviceError {
    DeviceError::failed(format!(
        "the kernel has {count} arguments, and a CPU device takes at most {MAX_ARGUMENTS}; gather variables in a struct"
    ))
}

/// `__cxa_atexit`. The C library would destroy device globals at exit before the host's own
/// destructors, which may still offload, and would do it on the host.
pub extern "C" fn register_destructor(destructor: usize, argument: u64, _library: *mut c_void) -> c_int {
    let Some(program) = frame::current_program() else { return -1 };
    program.registered_destructors.lock().unwrap_or_else(PoisonError::into_inner).push((destructor, argument));
    0
}

/// `__llvm_omp_indirect_call_lookup`: the device version of a host function, or else the same address.
pub extern "C" fn device_function(function: HostAddr) -> DeviceAddr {
    let table = frame::current_program().and_then(|program| program.indirect.get()).map_or(&[][..], |table| table);
    table.binary_search_by_key(&function, |pair| pair.0).map_or(DeviceAddr(function.0), |index| table[index].1)
}
