//! `FERRY_DEFER_WAITS`: a GPU construct that returns nothing to the host does not wait.
//!
//! All threads then share one queue, so its order alone keeps every later construct, and every
//! reuse of a pooled block, behind the work it depends on. Each lane gets a proxy that borrows the
//! queue from a construct's first operation to its wait, and makes that wait real only if the host
//! expects bytes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use crate::address::{DeviceAddr, HostAddr};
use crate::backend::{Backend, Kernel, Launch, Queue, Result, Rows, Transfer};
use crate::error::DeviceError;
use crate::sync::{self, Condvar, Mutex};

enum Shared {
    NotMade,
    Idle(Box<dyn Queue>),
    Lent,
}

pub struct Deferral {
    backend: Arc<dyn Backend>,
    shared: Mutex<Shared>,
    returned: Condvar,
    /// How many reasons there are for every wait to be real.
    suspensions: AtomicUsize,
    is_forked: AtomicBool,
}

impl Deferral {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let (returned, suspensions, is_forked) = Default::default();
        Self { backend, shared: Mutex::new(Shared::NotMade), returned, suspensions, is_forked }
    }

    pub fn queue(self: &Arc<Self>) -> Box<dyn Queue> {
        Box::new(Proxy { deferral: self.clone(), borrowed: None, host_expects_bytes: false, fresh: Vec::new() })
    }

    /// The shared queue, or `None` if there is none yet. Either way it is the caller's to give back.
    fn borrow(&self) -> Result<Option<Box<dyn Queue>>> {
        if self.is_forked.load(Ordering::Relaxed) {
            // A thread that was not copied may have it. The back end will refuse, and say why.
            return self.backend.queue().and(Err(DeviceError::failed("a forked child cannot use its parent's GPU")));
        }
        let mut shared = sync::lock(&self.shared);
        loop {
            match std::mem::replace(&mut *shared, Shared::Lent) {
                Shared::NotMade => return Ok(None),
                Shared::Idle(queue) => return Ok(Some(queue)),
                Shared::Lent => shared = sync::wait(&self.returned, shared),
            }
        }
    }

    fn give_back(&self, queue: Option<Box<dyn Queue>>) {
        *sync::lock(&self.shared) = queue.map_or(Shared::NotMade, Shared::Idle);
        self.returned.notify_one();
    }

    /// Waits for all deferred work.
    pub fn finish(&self) -> Result<()> {
        let mut queue = self.borrow()?;
        let result = queue.as_mut().map_or(Ok(()), |queue| queue.wait());
        self.give_back(queue);
        result
    }

    /// Finishes, and makes every wait real until `resume`.
    pub fn suspend(&self) -> Result<()> {
        self.suspensions.fetch_add(1, Ordering::SeqCst);
        self.finish()
    }

    pub fn resume(&self) {
        self.suspensions.fetch_sub(1, Ordering::SeqCst);
    }

    pub fn forked(&self) {
        self.is_forked.store(true, Ordering::Relaxed);
    }
}

struct Proxy {
    deferral: Arc<Deferral>,
    borrowed: Option<Box<dyn Queue>>,
    host_expects_bytes: bool,
    /// Declared before the queue was borrowed.
    fresh: Vec<(DeviceAddr, usize)>,
}

impl Proxy {
    fn shared(&mut self) -> Result<&mut dyn Queue> {
        let queue = match &mut self.borrowed {
            Some(queue) => queue,
            none => none.insert(match self.deferral.borrow()? {
                Some(queue) => queue,
                None => self.deferral.backend.queue().inspect_err(|_| self.deferral.give_back(None))?,
            }),
        };
        self.fresh.drain(..).for_each(|(start, len)| queue.declare_fresh(start, len));
        Ok(&mut **queue)
    }

    /// For operations whose result the host can see.
    fn shared_until_finished(&mut self) -> Result<&mut dyn Queue> {
        self.host_expects_bytes = true;
        self.shared()
    }
}

impl Queue for Proxy {
    fn declare_fresh(&mut self, start: DeviceAddr, len: usize) {
        self.fresh.push((start, len));
    }

    fn upload(&mut self, transfer: Transfer) -> Result<()> {
        self.shared()?.upload(transfer)
    }

    fn write(&mut self, to: DeviceAddr, bytes: &[u8]) -> Result<()> {
        self.shared()?.write(to, bytes)
    }

    fn download(&mut self, transfer: Transfer) -> Result<()> {
        self.shared_until_finished()?.download(transfer)
    }

    fn upload_rows(&mut self, to: DeviceAddr, from: HostAddr, rows: Rows) -> Result<()> {
        self.shared()?.upload_rows(to, from, rows)
    }

    fn download_rows(&mut self, to: HostAddr, from: DeviceAddr, rows: Rows) -> Result<()> {
        self.shared_until_finished()?.download_rows(to, from, rows)
    }

    fn copy_from(&mut self, to: DeviceAddr, source: &dyn Backend, from: DeviceAddr, rows: Rows) -> Result<bool> {
        self.shared_until_finished()?.copy_from(to, source, from, rows)
    }

    fn fill(&mut self, to: DeviceAddr, value: u8, len: usize) -> Result<()> {
        self.shared()?.fill(to, value, len)
    }

    fn launch(&mut self, kernel: &Kernel, launch: Launch<'_>) -> Result<(u32, u32)> {
        self.shared()?.launch(kernel, launch)
    }

    fn wait(&mut self) -> Result<()> {
        let is_real =
            std::mem::take(&mut self.host_expects_bytes) || self.deferral.suspensions.load(Ordering::SeqCst) > 0;
        self.fresh.clear();
        let Some(mut queue) = self.borrowed.take() else { return Ok(()) };
        let result = if is_real { queue.wait() } else { queue.submit() };
        self.deferral.give_back(Some(queue));
        result
    }

    fn start_timer(&mut self) -> Result<()> {
        self.shared_until_finished()?.start_timer()
    }

    fn stop_timer(&mut self) -> Result<Option<Duration>> {
        self.shared()?.stop_timer()
    }
}
