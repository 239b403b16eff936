//! A shared object loaded from memory, with no file to leave behind.

use std::ffi::{CStr, CString, c_void};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

pub struct SharedObject {
    handle: NonNull<c_void>,
    /// What to add to an address in the file.
    pub base: usize,
    _file: MemoryFile,
}

// SAFETY: the loader's handles belong to the process, not to a thread.
unsafe impl Send for SharedObject {}
// SAFETY: the handle is used only when the object is dropped.
unsafe impl Sync for SharedObject {}

impl SharedObject {
    /// # Safety
    /// `bytes` are code that the program asked us to run.
    pub unsafe fn load(bytes: &[u8]) -> Result<Self, String> {
        let file = MemoryFile::holding(bytes).map_err(|error| format!("no in-memory file for it: {error}"))?;
        let path = file.unique_path().map_err(|error| format!("/proc must be mounted: {error}"))?;
        // SAFETY: the caller's contract. A failed dlopen leaves a message, and a link map starts with its base.
        unsafe {
            let handle = NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL))
                .ok_or_else(|| CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned())?;
            let mut link_map: *const usize = ptr::null();
            libc::dlinfo(handle.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            Ok(Self { handle, base: *link_map, _file: file })
        }
    }
}

impl Drop for SharedObject {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the owner runs no more code from it.
        unsafe { libc::dlclose(self.handle.as_ptr()) };
    }
}

/// Stays open while its object is loaded, because debuggers and profilers read symbols through it.
struct MemoryFile {
    file: Option<File>,
    identity: (u64, u64),
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl MemoryFile {
    fn holding(bytes: &[u8]) -> io::Result<Self> {
        // SAFETY: the name ends with a zero, and a new descriptor has no other owner.
        let mut file = match unsafe { libc::memfd_create(c"ferry-image".as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: as above.
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        file.write_all(bytes)?;
        Ok(Self { identity: identity(&file)?, file: Some(file) })
    }

    /// The loader takes a name that it has seen for the object that had it, and descriptor numbers
    /// come round again. So each path spells a serial number, in binary, with `/` and `./`.
    /// It names the process by number, since `self` would mean something else to a debugger.
    fn unique_path(&self) -> io::Result<CString> {
        static LOADS: AtomicU64 = AtomicU64::new(0);
        let serial = LOADS.fetch_add(1, Ordering::Relaxed);
        let digits = (0..u64::BITS - serial.leading_zeros()).map(|bit| if serial >> bit & 1 == 1 { "./" } else { "/" });
        let process = fs::read_link("/proc/self")?;
        let descriptor = self.file.as_ref().map_or(-1, File::as_raw_fd);
        Ok(CString::new(format!("/proc/{}/fd/{}{descriptor}", process.display(), digits.collect::<String>()))?)
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        // A program that closed all its descriptors may have put a file of its own at our number.
        std::mem::forget(self.file.take_if(|file| identity(file).ok() != Some(self.identity)));
    }
}
