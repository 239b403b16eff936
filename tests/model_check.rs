//! The table and the pool under a scheduler that explores interleavings. Their sources are compiled
//! again here, against a `sync` module whose locks are the scheduler's.

#[allow(dead_code, unused_imports, reason = "the scenarios use only part of it")]
#[path = "../src/mapping/mod.rs"]
mod mapping;
#[allow(dead_code, reason = "the scenarios use only part of it")]
#[path = "../src/pool/mod.rs"]
mod pool;

mod sync {
    pub use shuttle::sync::atomic::{AtomicBool, AtomicU64};
    pub use shuttle::sync::{Condvar, Mutex, MutexGuard};

    pub struct LockSet<T>(Vec<Mutex<T>>);
    pub struct Holding<'a, T>(std::collections::BTreeMap<usize, MutexGuard<'a, T>>);

    impl<T: Default> Default for LockSet<T> {
        fn default() -> Self {
            Self((0..64).map(|_| Mutex::default()).collect())
        }
    }

    impl<T> LockSet<T> {
        pub fn lock(&self, mask: u64) -> Holding<'_, T> {
            Holding((0..64).filter(|index| mask >> index & 1 != 0).map(|index| (index, lock(&self.0[index]))).collect())
        }
    }

    impl<T> Holding<'_, T> {
        pub fn mask(&self) -> u64 {
            self.0.keys().map(|index| 1 << index).sum()
        }

        pub fn get(&self, index: usize) -> &T {
            &self.0[&index]
        }

        pub fn get_mut(&mut self, index: usize) -> &mut T {
            self.0.get_mut(&index).unwrap()
        }

        pub fn release(&mut self) {
            self.0.clear();
        }
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        condition.wait(guard).unwrap()
    }
}

use std::collections::BTreeMap;
use std::sync::Arc;

use address::{DeviceAddr, HostAddr};
use clause::{Item, MapFlags};
use error::DeviceError;
use mapping::{AttachWhen, Attachment, Manner, Plan, Request, Scope, Table};
use omptarget::{address, clause, error, event, shape, source, sys, tickets};
use pool::{Cache, Layout, Pool, Source};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use sync::{Mutex, lock};

/// Two words in different shards, and a pair that straddles two.
const POINTER: HostAddr = HostAddr(1 << 30);
const VALUE: HostAddr = HostAddr(5 << 30);
const STRADDLING: HostAddr = HostAddr((9 << 30) - 8);

/// Words of host and device memory, in one address space. Each access lets another thread run.
#[derive(Default)]
struct Memory {
    words: BTreeMap<usize, usize>,
    allocated: BTreeMap<usize, usize>,
    allocations: usize,
}

struct Machine {
    table: Table,
    pool: Pool,
    memory: Mutex<Memory>,
}

impl Source for Machine {
    fn allocate(&self, bytes: usize) -> Result<DeviceAddr, DeviceError> {
        let mut memory = lock(&self.memory);
        memory.allocations += 1;
        let start = memory.allocations << 40;
        memory.allocated.insert(start, bytes);
        Ok(DeviceAddr(start))
    }

    fn free(&self, address: DeviceAddr, bytes: usize) -> Result<(), DeviceError> {
        assert_eq!(lock(&self.memory).allocated.remove(&address.0), Some(bytes));
        Ok(())
    }
}

fn request(items: &[(HostAddr, usize, MapFlags)]) -> Request {
    let item = |&(begin, len, flags)| Item { base: begin, begin, len, flags, ..Item::default() };
    Request { items: items.iter().map(item).collect(), ..Request::default() }
}

impl Machine {
    fn new(idle_limit: usize) -> Arc<Self> {
        let words = [(POINTER.0, VALUE.0), (VALUE.0, 42), (STRADDLING.0, 0), (STRADDLING.0 + 8, 0)].into();
        let memory = Mutex::new(Memory { words, ..Memory::default() });
        Arc::new(Self { table: Table::default(), pool: Pool::new(idle_limit, usize::MAX), memory })
    }

    fn read(&self, address: usize) -> usize {
        *lock(&self.memory).words.get(&address).expect("the word was written, and its block not released")
    }

    fn write(&self, address: usize, value: usize) {
        lock(&self.memory).words.insert(address, value);
    }

    fn copy(&self, plan: &Plan, to_device: bool) {
        for (copy, at) in plan.copies.iter().flat_map(|copy| (0..copy.len).step_by(8).map(move |at| (copy, at))) {
            let (host, device) = (copy.host + at, plan.device_address(copy) + at);
            match (to_device, plan.pointers_in(copy).iter().find(|pointer| pointer.0 == host)) {
                (true, None) => self.write(device.0, self.read(host.0)),
                (true, Some((_, value))) => self.write(device.0, value.0),
                (false, None) => self.write(host.0, self.read(device.0)),
                (false, Some(_)) => {}
            }
        }
    }

    fn enter(&self, request: &Request, manner: Manner, cache: &mut Cache) -> Plan {
        let mut plan = Plan::default();
        self.table.enter(request, &mut plan, manner).unwrap();
        for touched in plan.touched.iter_mut().filter(|touched| touched.is_created()) {
            touched.block = self.pool.allocate(Layout { len: touched.len, align: 8, offset: 0 }, cache, self).unwrap();
        }
        self.copy(&plan, true);
        plan.pointer_writes.iter().map(|write| plan.resolve(write)).for_each(|(at, value)| self.write(at.0, value.0));
        plan
    }

    fn finish_exit(&self, plan: &mut Plan, cache: &mut Cache) {
        self.copy(plan, false);
        self.table.settle(plan);
        for touched in plan.touched.iter().filter(|touched| touched.is_ended()) {
            let start = touched.block.address.0;
            lock(&self.memory).words.retain(|address, _| !(start..start + touched.len).contains(address));
            self.pool.release(touched.block, cache, self).unwrap();
        }
    }

    fn target(&self, request: &Request, exclusive: bool, kernel: impl FnOnce(&[usize])) {
        let mut cache = Cache::default();
        let mut plan = self.enter(request, Manner { exclusive, ..Manner::default() }, &mut cache);
        if !exclusive {
            self.table.settle(&mut plan);
        }
        kernel(
            &request.items.iter().enumerate().map(|(index, item)| plan.value(index, item) as usize).collect::<Vec<_>>(),
        );
        for scope in [Scope::Exclusive, Scope::Rest].into_iter().skip(usize::from(!exclusive)) {
            self.table.leave(request, &mut plan, scope);
            self.finish_exit(&mut plan, &mut cache);
        }
        self.pool.empty_cache(&mut cache);
    }

    fn assert_all_given_back(&self) {
        self.pool.trim(self).unwrap();
        assert_eq!((self.table.count(), self.pool.usage().reserved), (0, 0));
        assert!(lock(&self.memory).allocated.is_empty());
    }
}

/// Fails on a broken assertion or a deadlock in any schedule tried.
fn explore(scenario: fn()) {
    const SCHEDULES: usize = 1500;
    let mut config = shuttle::Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    shuttle::Runner::new(RandomScheduler::new_from_seed(7, SCHEDULES), config.clone()).run(scenario);
    shuttle::Runner::new(PctScheduler::new_from_seed(7, 4, SCHEDULES), config).run(scenario);
}

fn in_threads(machine: &Arc<Machine>, count: usize, work: fn(&Machine, usize)) {
    let spawn = |index| {
        let machine = machine.clone();
        shuttle::thread::spawn(move || work(&machine, index))
    };
    (0..count).map(spawn).collect::<Vec<_>>().into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn every_kernel_sees_shared_data_copied_and_attached() {
    explore(|| {
        let machine = Machine::new(usize::MAX);
        in_threads(&machine, 3, |machine, index| {
            let both = MapFlags::TO | MapFlags::FROM;
            let mut request = request(&[(POINTER, 8, both), (VALUE, 8, MapFlags::TO)]);
            request.items.rotate_left(index % 2);
            let when = AttachWhen::EitherIsNew;
            request.attachments.push(Attachment { pointer: POINTER, len: 8, base: VALUE, begin: VALUE, when });
            machine.target(&request, index == 2, |arguments| {
                let pointer = machine.read(arguments[index % 2]);
                assert_ne!(pointer, VALUE.0);
                assert_eq!(machine.read(pointer), 42);
            });
        });
        assert_eq!(machine.read(POINTER.0), VALUE.0);
        machine.assert_all_given_back();
    });
}

#[test]
fn no_result_is_lost_when_a_mapping_ends_as_another_begins() {
    explore(|| {
        let machine = Machine::new(0);
        in_threads(&machine, 3, |machine, index| {
            machine.target(&request(&[(STRADDLING, 16, MapFlags::TO | MapFlags::FROM)]), index == 0, |arguments| {
                *lock(&machine.memory).words.get_mut(&(arguments[0] + 8)).unwrap() += 1;
            });
        });
        assert_eq!(machine.read(STRADDLING.0 + 8), 3);
        machine.assert_all_given_back();
    });
}

#[test]
fn an_issued_update_holds_up_its_own_bytes_and_keeps_their_storage() {
    explore(|| {
        let (machine, whole) = (Machine::new(2 << 20), request(&[(STRADDLING, 16, MapFlags::TO)]));
        machine.table.settle(&mut machine.enter(&whole, Manner::default(), &mut Cache::default()));
        machine.write(STRADDLING.0 + 8, 7);
        let (mut update, issued) = (Plan::default(), Manner { issued: true, ..Manner::default() });
        machine.table.update(&request(&[(STRADDLING + 8, 8, MapFlags::TO)]), &mut update, issued).unwrap();
        // The other half is free at once: nobody is there yet to end a wait.
        machine.target(&request(&[(STRADDLING, 8, MapFlags::TO)]), false, |arguments| {
            assert_eq!(machine.read(arguments[0]), 0)
        });
        let worker = machine.clone();
        let worker = shuttle::thread::spawn(move || {
            worker.copy(&update, true);
            worker.table.settle(&mut update);
        });
        in_threads(&machine, 2, |machine, index| match index {
            0 => machine.target(&request(&[(STRADDLING, 16, MapFlags::TO)]), false, |arguments| {
                assert_eq!(machine.read(arguments[0] + 8), 7);
            }),
            _ => {
                let mut plan = Plan::default();
                machine
                    .table
                    .exit(&request(&[(STRADDLING, 8, MapFlags::empty())]), &mut plan, Manner::default())
                    .unwrap();
                machine.finish_exit(&mut plan, &mut Cache::default());
            }
        });
        worker.join().unwrap();
        machine.assert_all_given_back();
    });
}

#[test]
fn blocks_stay_with_their_holders_while_the_pool_is_trimmed() {
    explore(|| {
        let machine = Machine::new(64 << 20);
        in_threads(&machine, 3, |machine, index| {
            let mut cache = Cache::default();
            for len in [64, 1 << 20, 64 << 10] {
                let block = machine.pool.allocate(Layout { len, align: 64, offset: 0 }, &mut cache, machine).unwrap();
                machine.write(block.address.0, index);
                machine.pool.trim(machine).unwrap();
                assert!(lock(&machine.memory).allocated.contains_key(&(block.address.0 >> 40 << 40)));
                assert_eq!(machine.read(block.address.0), index);
                machine.pool.release(block, &mut cache, machine).unwrap();
                machine.pool.empty_cache(&mut cache);
            }
        });
        machine.assert_all_given_back();
    });
}
