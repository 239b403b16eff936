//! One device: its back end and everything that the runtime keeps for it. Devices share no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::Fault;
use super::deferral::Deferral;
use super::gate::Gate;
use super::lane::{HeldLane, Lanes};
use super::loading::Modules;
use super::user_blocks::UserBlocks;
use super::workers::Workers;
use crate::address::{DeviceAddr, DeviceNumber};
use crate::backend::{Backend, Description, Queue};
use crate::config::Config;
use crate::error::DeviceError;
use crate::event::Stats;
use crate::mapping::Table;
use crate::pool::{Cache, Pool, Source};
use crate::sync::Mutex;

/// By default a GPU keeps this fraction of its memory idle, which leaves most of it to other
/// libraries and ranks. CPU devices all draw on the host's memory, so each keeps half as much.
const GPU_IDLE_SHARE: usize = 8;
const CPU_IDLE_SHARE: usize = 16;

pub struct Device {
    pub number: DeviceNumber,
    pub is_cpu: bool,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) table: Table,
    pub(super) pool: Pool,
    pub(super) lanes: Lanes,
    pub(super) workers: Workers,
    pub(super) user_blocks: UserBlocks,
    pub(super) deferral: Option<Arc<Deferral>>,
    pub(super) modules: Mutex<Modules>,
    /// The registry's generation that `modules` matches.
    pub(super) generation: AtomicU64,
    pub(super) gate: Gate,
    pub(super) trimming: Gate,
    pub(super) has_exit_handler: AtomicBool,
    is_started: AtomicBool,
    is_unified: AtomicBool,
}

impl Device {
    pub(super) fn new(number: u32, backend: Arc<dyn Backend>, config: &Config) -> Self {
        let (is_cpu, total_memory) = (backend.description().is_cpu(), backend.description().total_memory);
        let idle_limit =
            config.pool_limit.unwrap_or(total_memory / if is_cpu { CPU_IDLE_SHARE } else { GPU_IDLE_SHARE });
        Self {
            number: DeviceNumber(number),
            is_cpu,
            table: Table::default(),
            pool: Pool::new(idle_limit, config.largest_pooled.unwrap_or(usize::MAX)),
            lanes: Lanes::new(!is_cpu),
            workers: Workers::default(),
            user_blocks: UserBlocks::default(),
            deferral: (config.defer_waits && !is_cpu).then(|| Arc::new(Deferral::new(backend.clone()))),
            backend,
            modules: Mutex::default(),
            generation: AtomicU64::new(0),
            gate: Gate::default(),
            trimming: Gate::default(),
            has_exit_handler: AtomicBool::new(false),
            is_started: AtomicBool::new(false),
            is_unified: AtomicBool::new(false),
        }
    }

    pub fn description(&self) -> &Description {
        self.backend.description()
    }

    /// Returns true the first time.
    pub(super) fn start(&self) -> bool {
        !self.is_started.swap(true, Ordering::AcqRel)
    }

    pub(super) fn is_started(&self) -> bool {
        self.is_started.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub(super) fn is_unified(&self) -> bool {
        self.is_unified.load(Ordering::Relaxed)
    }

    pub(super) fn set_unified(&self, is_unified: bool) -> Result<(), Box<Fault>> {
        if is_unified && !self.description().reaches_host_memory {
            return Err(Fault::invalid(
                "the program has `requires unified_shared_memory`, which this device lacks\n  \
                 choose another with FERRY_DEVICES, or map the data and drop the directive",
            ));
        }
        if is_unified {
            self.stop_deferring()?;
        }
        self.is_unified.store(is_unified, Ordering::Relaxed);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn take_lane(&self) -> Result<HeldLane<'_>, DeviceError> {
        self.lanes.take(|| self.deferral.as_ref().map_or_else(|| self.backend_queue(), |deferral| Ok(deferral.queue())))
    }

    /// A stream takes device memory too, and may first be needed when the pool has all that is left.
    #[cold]
    pub(super) fn backend_queue(&self) -> Result<Box<dyn Queue>, DeviceError> {
        self.retry_when_full(&mut Cache::default(), |_| self.backend.queue())
    }

    /// Runs `work` on any free queue and waits for it, without events or counts.
    pub(super) fn on_a_queue(
        &self,
        work: impl FnOnce(&mut dyn Queue) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let mut lane = self.take_lane()?;
        work(&mut *lane.queue).and(lane.queue.wait())
    }

    /// Waits for the work whose waits were deferred, because the host is about to be able to tell.
    pub(super) fn finish_deferred_work(&self) -> Result<(), DeviceError> {
        self.deferral.as_ref().map_or(Ok(()), |deferral| deferral.finish())
    }

    /// Kernels can now reach memory that the host sees, so every wait must be real.
    pub(super) fn stop_deferring(&self) -> Result<(), DeviceError> {
        self.deferral.as_ref().map_or(Ok(()), |deferral| deferral.suspend())
    }

    /// Gives the pool's idle memory back to the device. If another thread is doing that, it has
    /// finished by the time this returns.
    pub(super) fn release_idle_memory(&self, own_cache: &mut Cache) -> Result<(), DeviceError> {
        let _turn = self.trimming.wait_for_turn();
        self.pool.empty_cache(own_cache);
        self.lanes.for_each_idle(|lane| self.pool.empty_cache(&mut lane.cache));
        self.pool.trim(self)
    }

    /// While the device is full, empties the pool and tries again. Other threads may refill the
    /// pool in between, so once is not enough.
    pub(super) fn retry_when_full<T>(
        &self,
        own_cache: &mut Cache,
        mut attempt: impl FnMut(&mut Cache) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        const RETRIES: usize = 3;
        for _ in 0..RETRIES {
            match attempt(own_cache) {
                Err(DeviceError::OutOfMemory) => self.release_idle_memory(own_cache)?,
                result => return result,
            }
        }
        attempt(own_cache)
    }

    pub fn stats(&self) -> Stats {
        let (usage, (counted, cached)) = (self.pool.usage(), self.lanes.totals());
        let live = usage.handed_out.saturating_sub(cached);
        Stats {
            device_allocations: usage.allocations,
            device_frees: usage.frees,
            mappings: self.table.count() as u64,
            live_bytes: live as u64,
            pooled_bytes: (usage.reserved - live) as u64,
            ..counted
        }
    }
}

impl Source for Device {
    fn allocate(&self, bytes: usize) -> Result<DeviceAddr, DeviceError> {
        self.backend.allocate(bytes)
    }

    fn free(&self, address: DeviceAddr, bytes: usize) -> Result<(), DeviceError> {
        match self.finish_deferred_work().and_then(|()| self.backend.free(address, bytes)) {
            Err(DeviceError::ShutDown) => Ok(()),
            result => result,
        }
    }
}
