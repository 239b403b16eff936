//! Keeping a device's modules in step with the registry.
//!
//! Every library is loaded before the device's next construct, because its `declare target`
//! variables must be in the table before anything is mapped.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use once_cell::sync::OnceCell;

use super::library::{Entry, EntryKind, Library, Requirements};
use super::{Device, Fault, Registration, Runtime};
use crate::address::{Bytes, DeviceAddr, HostAddr};
use crate::backend::{Convention, Kernel, Launch, LaunchBounds, Module, Numbering, Transfer};
use crate::error::DeviceError;
use crate::event::Event;
use crate::image::Image;
use crate::sync::lock;
use crate::sys;

const WORD: usize = size_of::<usize>();

/// A library's image on one device.
pub struct Loaded {
    destructors: Vec<Kernel>,
    module: Box<dyn Module>,
}

/// A library on one device: loaded, or with the reason why none of its images runs there.
pub struct Slot {
    library: Arc<Library>,
    outcome: OnceCell<Result<Loaded, String>>,
}

#[derive(Default)]
pub struct Modules {
    slots: Vec<Arc<Slot>>,
    /// The permanent mappings that each library has put in the table.
    globals: Vec<(Arc<Library>, HostAddr)>,
}

pub struct ReadyKernel {
    pub kernel: Kernel,
    pub symbol: String,
    pub has_launch_environment: bool,
    /// Keeps the module loaded.
    _slot: Arc<Slot>,
}

/// What is looked up in a module before it is started, since that may need the loader.
struct Contents<'a> {
    loaded: Loaded,
    constructors: Vec<Kernel>,
    variables: Vec<(&'a Entry, DeviceAddr)>,
}

impl Runtime {
    pub fn register(&self, registration: Registration) {
        self.registry.register(registration);
    }

    pub fn require(&self, requirements: Requirements) {
        self.registry.require(requirements);
    }

    pub fn unregister(&self, key: HostAddr) {
        let Some(library) = self.registry.retire(key) else { return };
        if library.object.is_program {
            return self.end();
        }
        for device in self.started_devices().filter(|_| !self.has_ended.load(Ordering::Acquire)) {
            let is_known = lock(&device.modules).slots.iter().any(|slot| slot.library.id == library.id);
            if is_known {
                self.tell(device, None, Event::ImageUnloaded { id: library.id });
                device.table.forget_names(&library.object.extent);
            }
        }
    }

    /// Starts the device if need be and brings its modules up to date. Returns the registry's
    /// generation for as long as which that holds, or 0.
    pub(super) fn prepare(&self, device: &Device) -> Result<u64, Box<Fault>> {
        let generation = self.registry.generation();
        if device.generation.load(Ordering::Acquire) == generation {
            return Ok(generation);
        }
        self.attach_observers();
        let _turn = device.gate.take_turn();
        if device.start() {
            self.tell(device, None, Event::DeviceStarted);
        }
        let snapshot = self.registry.snapshot();
        device.set_unified(self.registry.is_unified()?)?;
        device.unload_gone_libraries();
        for library in &snapshot.libraries {
            self.slot(device, library, false)?;
        }
        if !device.has_exit_handler.swap(true, Ordering::AcqRel) {
            // Installed after the driver's own handler, so that it runs before it.
            sys::at_exit(self.hooks.at_exit);
        }
        device.generation.store(snapshot.generation, Ordering::Release);
        Ok(snapshot.generation)
    }

    fn attach_observers(&self) {
        if !self.observers.are_attached() {
            let _turn = self.gate.take_turn();
            if !self.observers.are_attached() {
                self.observers.attach((self.hooks.observers)(self.config()));
            }
        }
    }

    /// The kernel of the region with this tag, or why the device has no image of it.
    pub(super) fn find_kernel(
        &self,
        device: &Device,
        tag: HostAddr,
    ) -> Result<Result<ReadyKernel, String>, Box<Fault>> {
        let Some((library, index)) = self.registry.region(tag) else {
            return Ok(Err("the program did not register it; compile and link with -fopenmp-targets".into()));
        };
        let slot = self.slot(device, &library, true)?.expect("a library is there while its code runs");
        let loaded = match slot.outcome.get().expect("a slot is returned filled") {
            Ok(loaded) => loaded,
            Err(why) => return Ok(Err(why.clone())),
        };
        let entry = &library.registration.entries[index];
        let (kernel, symbol) = (kernel_of(&*loaded.module, entry)?, entry.symbol.to_string_lossy().into_owned());
        let has_launch_environment = library.registration.has_launch_environment;
        Ok(Ok(ReadyKernel { kernel, symbol, has_launch_environment, _slot: slot }))
    }

    /// Loads the library if it is not yet there. `None` if it is closing and the caller is not inside it.
    fn slot(&self, device: &Device, library: &Arc<Library>, is_inside: bool) -> Result<Option<Arc<Slot>>, Box<Fault>> {
        let slot = lock(&device.modules).slot_of(library);
        if slot.outcome.get().is_some() {
            return Ok(Some(slot));
        }
        if let Some(defect) = &library.registration.defect {
            return Err(Fault::invalid(format!("{}: {defect}", library.object.path.display())));
        }
        let Some(images) = self.registry.images(library, is_inside) else { return Ok(None) };
        let images = images.bytes().into_iter().map(Image::parse).collect::<Result<Vec<_>, _>>();
        let images = images.map_err(|error| Fault::invalid(format!("{}: {error}", library.object.path.display())))?;
        let index = match device.best_image(&images) {
            Ok(index) => index,
            Err(why) => {
                let _ = slot.outcome.set(Err(why));
                return Ok(Some(slot));
            }
        };
        let numbering = Numbering { device: device.number, device_count: self.devices().len() as u32 };
        let module = device.retry_when_full(None, || device.backend.load(&images[index], numbering))?;
        let mut contents = Some(Contents::of(module, library)?);
        slot.outcome.get_or_try_init(|| device.install(contents.take().expect("taken once"), library).map(Ok))?;
        // A thread that lost the race still has its copy, and unloads it here, outside the cell.
        if contents.is_none() {
            let (image, len) = library.registration.images[index];
            self.tell(device, None, Event::ImageLoaded { id: library.id, image, len });
        }
        Ok(Some(slot))
    }

    /// At exit: tells observers, and runs the images' destructors.
    pub(super) fn finish_modules(&self, device: &Device) {
        let slots = lock(&device.modules).slots.clone();
        for slot in slots.iter().rev() {
            if let Some(Ok(loaded)) = slot.outcome.get() {
                device.run_destructors(loaded);
                loaded.module.finish();
            }
            if !slot.library.is_retired() {
                self.tell(device, None, Event::ImageUnloaded { id: slot.library.id });
            }
        }
    }
}

fn kernel_of(module: &dyn Module, entry: &Entry) -> Result<Kernel, Box<Fault>> {
    module.kernel(&entry.symbol)?.ok_or_else(|| {
        Fault::invalid(format!(
            "the device image has no kernel {}\n  \
             the host and device passes of the compiler must see the same target regions: \
             check #if and metadirectives around it",
            entry.symbol.to_string_lossy()
        ))
    })
}

impl Modules {
    fn slot_of(&mut self, library: &Arc<Library>) -> Arc<Slot> {
        self.slots.iter().find(|slot| slot.library.id == library.id).cloned().unwrap_or_else(|| {
            let slot = Arc::new(Slot { library: library.clone(), outcome: OnceCell::new() });
            self.slots.push(slot.clone());
            slot
        })
    }

    /// In a forked child, drops the loads that other threads were in the middle of.
    pub fn abandon_loads(&mut self, device: &Device) {
        self.slots.retain(|slot| slot.outcome.get().is_some());
        let slots = &self.slots;
        let is_orphan = |(library, _): &mut (Arc<Library>, _)| slots.iter().all(|slot| slot.library.id != library.id);
        self.globals.extract_if(.., is_orphan).for_each(|(_, host)| device.table.remove_global(host));
    }
}

impl<'a> Contents<'a> {
    fn of(module: Box<dyn Module>, library: &'a Library) -> Result<Self, Box<Fault>> {
        let (mut constructors, mut destructors, mut variables) = (Vec::new(), Vec::new(), Vec::new());
        for entry in &library.registration.entries {
            match entry.kind {
                EntryKind::Kernel => {}
                EntryKind::Constructor => constructors.push(kernel_of(&*module, entry)?),
                EntryKind::Destructor => destructors.push(kernel_of(&*module, entry)?),
                // The device linker drops a variable that no kernel uses.
                _ => match module.global(&entry.symbol)? {
                    Some((_, len)) if entry.kind == EntryKind::Variable && len < entry.len => {
                        return Err(Fault::invalid(format!(
                            "`{}` is {} on the host and {} on the device\n  give it the same type on both",
                            entry.symbol.to_string_lossy(),
                            Bytes(entry.len),
                            Bytes(len)
                        )));
                    }
                    found => variables.extend(found.map(|(address, _)| (entry, address))),
                },
            }
        }
        Ok(Self { loaded: Loaded { destructors, module }, constructors, variables })
    }
}

impl Device {
    fn read_pointer(&self, device: DeviceAddr) -> Result<DeviceAddr, DeviceError> {
        let mut pointer = 0usize;
        let host = HostAddr::of(&raw mut pointer);
        self.on_a_queue(|queue| queue.download(Transfer { host, device, len: WORD }))?;
        Ok(DeviceAddr(pointer))
    }

    /// Runs a constructor or destructor of clang 17 or older.
    fn call(&self, kernel: &Kernel) -> Result<(), DeviceError> {
        let bounds = LaunchBounds { threads: [1, 0, 0], ..LaunchBounds::default() };
        self.on_a_queue(|queue| {
            queue
                .launch(kernel, Launch { arguments: &mut [], convention: Convention::Plain, bounds: &bounds })
                .map(drop)
        })
    }

    fn best_image(&self, images: &[Image<'_>]) -> Result<usize, String> {
        let verdicts: Vec<_> = images.iter().map(|image| self.backend.suitability(image)).collect();
        let scores = verdicts.iter().enumerate().filter_map(|(index, verdict)| Some((verdict.as_ref().ok()?, index)));
        scores.max().map(|(_, index)| index).ok_or_else(|| {
            let reasons: Vec<_> = verdicts.iter().filter_map(|verdict| verdict.clone().err()).collect();
            format!("no image suits the device ({})", reasons.join("; "))
        })
    }

    fn install(&self, contents: Contents<'_>, library: &Arc<Library>) -> Result<Loaded, Box<Fault>> {
        let Contents { mut loaded, constructors, variables } = contents;
        let (mut indirect, mut mappings) = (Vec::new(), Vec::new());
        for (entry, mut address) in variables {
            let mut len = entry.len;
            match entry.kind {
                EntryKind::Reference { host_value } if self.is_unified() => {
                    self.on_a_queue(|queue| queue.write(address, &host_value.to_ne_bytes()))?;
                }
                // In the table, so that a captured function pointer is translated like any other.
                EntryKind::IndirectFunction => {
                    (address, len) = (self.read_pointer(address)?, 1);
                    indirect.push((entry.address, address));
                }
                EntryKind::IndirectTable => {
                    address = self.read_pointer(address)?;
                    indirect.extend((0..len).step_by(WORD).map(|at| (entry.address + at, address + at)));
                }
                _ => {}
            }
            mappings.push((entry, address, len));
        }
        indirect.sort_unstable();
        indirect.dedup();
        self.retry_when_full(None, || loaded.module.start(&indirect))?;
        constructors.iter().try_for_each(|constructor| self.call(constructor))?;
        // Under the lock, so that a library which has gone cannot take its successor's addresses.
        let mut modules = lock(&self.modules);
        for (entry, address, len) in mappings.into_iter().filter(|_| !library.is_gone()) {
            if self.table.add_global(entry.address, len, address, entry.name) {
                modules.globals.push((library.clone(), entry.address));
            }
        }
        Ok(loaded)
    }

    /// There is no one to tell of a failure here, and nothing left that it could harm.
    fn run_destructors(&self, loaded: &Loaded) {
        let _ = loaded
            .destructors
            .iter()
            .rev()
            .try_for_each(|destructor| self.call(destructor))
            .and_then(|()| self.finish_deferred_work());
    }

    pub(super) fn unload_gone_libraries(&self) {
        let mut modules = lock(&self.modules);
        let gone: Vec<_> = modules.slots.extract_if(.., |slot| slot.library.is_gone()).collect();
        modules
            .globals
            .extract_if(.., |(library, _)| library.is_gone())
            .for_each(|(_, host)| self.table.remove_global(host));
        drop(modules);
        if gone.is_empty() {
            return;
        }
        // A deferred kernel may still be running. Its fault, if any, comes back at the next wait.
        let _ = self.finish_deferred_work();
        self.lanes.for_each_idle(|lane| lane.forget_kernels());
        for slot in gone {
            self.table.forget_names(&slot.library.object.extent);
            if let Some(Ok(loaded)) = slot.outcome.get() {
                self.run_destructors(loaded);
            }
        }
    }
}
