//! The end of the process.
//!
//! Nothing is freed or stopped: other threads, destructors and exit handlers may go on offloading
//! until the last moment, and they find everything as it was.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use super::{Failure, Runtime};
use crate::error::DeviceError;
use crate::event::{Construct, Ending, Event};

thread_local! {
    static IS_EXITING_HERE: Cell<bool> = const { Cell::new(false) };
}

impl Runtime {
    /// Finishes the work that nobody has waited for, while the drivers and the program's buffers are
    /// still there.
    pub fn exit_begins(&self) {
        IS_EXITING_HERE.set(true);
        self.is_exiting.store(true, Ordering::Release);
        for device in self.started_devices() {
            device.workers.wait_until_idle();
            if let Err(error @ DeviceError::Lost { .. }) = device.stop_deferring() {
                let construct = Construct::routine("exit");
                self.abort(&Failure::new(&construct, Some(device), error.into()));
            }
        }
        // A program with device code of its own ends us later, after its static destructors.
        if !self.registry.has_program() {
            self.end();
        }
    }

    pub(super) fn is_exiting_elsewhere(&self) -> bool {
        self.is_exiting.load(Ordering::Acquire) && !IS_EXITING_HERE.get()
    }

    pub(super) fn end(&self) {
        if self.has_ended.swap(true, Ordering::AcqRel) {
            return;
        }
        self.registry.snapshot();
        for device in self.started_devices() {
            device.unload_gone_libraries();
            self.tell(device, None, Event::DeviceStopped);
            self.finish_modules(device);
        }
        self.observers.end(Ending::Exit);
    }
}
