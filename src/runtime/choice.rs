//! Which devices a process gets.

use std::sync::Arc;

use crate::backend::{Backend, cpu, gpu};
use crate::config::{Config, DeviceKind, Offload};
use crate::image::{Image, ImageKind};

type Backends = Vec<Arc<dyn Backend>>;

#[derive(Default)]
pub struct Choice {
    /// In the order of their OpenMP numbers.
    pub devices: Backends,
    /// Why a kind of device is not among them.
    pub absent: Vec<(DeviceKind, String)>,
    pub warnings: Vec<String>,
    /// `FERRY_DEVICES` asks for something that is not there.
    pub errors: Vec<String>,
}

/// The devices for a program with these images. With no image, any device will do.
/// `unified`: the program requires unified shared memory.
pub fn choose(config: &Config, images: &[Image<'_>], unified: bool) -> Choice {
    let mut choice = Choice::default();
    if config.offload == Offload::Disabled {
        choice.absent = DeviceKind::ALL.map(|kind| (kind, "OMP_TARGET_OFFLOAD is disabled".into())).into();
        return choice;
    }
    if config.devices.listed.is_empty() {
        choice.choose_for_user(config, images, unified);
    } else {
        choice.choose_listed(config);
    }
    if config.devices.per_rank && !choice.devices.is_empty() {
        choice.keep_one_for_rank(config);
    }
    choice
}

fn discover(kind: DeviceKind, config: &Config) -> Result<Backends, String> {
    match kind {
        DeviceKind::Cpu if config.cpu_devices == 0 => Err("FERRY_CPU_DEVICES is 0".into()),
        DeviceKind::Cpu => Ok(cpu::devices(config)),
        DeviceKind::Cuda | DeviceKind::Hip => gpu::devices(kind, config),
    }
}

fn is_for(image: &Image<'_>, kind: DeviceKind) -> bool {
    matches!(
        (image.kind, kind),
        (ImageKind::Cpu, DeviceKind::Cpu) | (ImageKind::Cuda, DeviceKind::Cuda) | (ImageKind::Amd, DeviceKind::Hip)
    )
}

fn objection(backend: &dyn Backend, images: &[Image<'_>], unified: bool) -> Option<String> {
    let description = backend.description();
    let mut refusals =
        images.iter().filter(|image| is_for(image, description.kind)).map(|image| backend.suitability(image));
    let why = match refusals.clone().any(|verdict| verdict.is_ok()) || images.is_empty() {
        true if unified && !description.reaches_host_memory => "it lacks unified shared memory".into(),
        true => return None,
        false => refusals.find_map(Result::err)?,
    };
    Some(format!("{}:{} ({}) cannot run this program: {why}", description.kind, description.index, description.name))
}

impl Choice {
    /// GPUs that can run the program, or else CPU devices. A driver is loaded only for a program
    /// that has code for it.
    fn choose_for_user(&mut self, config: &Config, images: &[Image<'_>], unified: bool) {
        let mut objections = Vec::new();
        for kind in [DeviceKind::Cuda, DeviceKind::Hip, DeviceKind::Cpu] {
            let found = if !images.is_empty() && !images.iter().any(|image| is_for(image, kind)) {
                Err("the program has no code for it".into())
            } else if kind == DeviceKind::Cpu && !self.devices.is_empty() {
                Err("there are GPUs; add `cpu` to FERRY_DEVICES to have both".into())
            } else {
                discover(kind, config)
            };
            for backend in found.unwrap_or_else(|why| self.note_absent(kind, why)) {
                match objection(&*backend, images, unified) {
                    None => self.devices.push(backend),
                    Some(why) => objections.push((kind, why)),
                }
            }
        }
        if images.iter().any(|image| image.kind == ImageKind::Bitcode) {
            let why = "the program's GPU code is LLVM bitcode, which Ferry cannot compile; \
                       rebuild it without -fopenmp-target-jit";
            objections.push((DeviceKind::Cuda, why.into()));
        }
        // A GPU that is passed over makes a job many times slower, which must not happen in silence.
        if self.devices.iter().all(|device| device.description().is_cpu()) {
            self.warnings.extend(objections.first().map(|(_, why)| why.clone()));
        }
        self.absent.append(&mut objections);
    }

    fn note_absent(&mut self, kind: DeviceKind, why: String) -> Backends {
        self.absent.push((kind, why));
        Backends::new()
    }

    fn choose_listed(&mut self, config: &Config) {
        let is_listed = |kind| config.devices.listed.iter().any(|listed| listed.0 == kind);
        let found = DeviceKind::ALL.map(|kind| match is_listed(kind) {
            true => (kind, discover(kind, config)),
            false => (kind, Err("FERRY_DEVICES does not list it".into())),
        });
        let mut missing_kinds = Vec::new();
        for &(kind, index) in &config.devices.listed {
            match (&found.iter().find(|found| found.0 == kind).expect("all kinds are there").1, index) {
                (Ok(all), None) => self.devices.extend_from_slice(all),
                (Ok(all), Some(index)) => match all.iter().find(|device| device.description().index == index) {
                    Some(device) => self.devices.push(device.clone()),
                    None => self.errors.push(format!(
                        "FERRY_DEVICES asks for {kind}:{index}, but the last is {kind}:{}; `ferry devices` lists them",
                        all.len().saturating_sub(1)
                    )),
                },
                (Err(why), Some(index)) => {
                    self.errors.push(format!("FERRY_DEVICES asks for {kind}:{index}, but {why}"))
                }
                (Err(why), None) => missing_kinds.push(format!("FERRY_DEVICES asks for {kind}, but {why}")),
            }
        }
        let severity = if self.devices.is_empty() { &mut self.errors } else { &mut self.warnings };
        severity.append(&mut missing_kinds);
        self.absent.extend(found.into_iter().filter_map(|(kind, found)| Some((kind, found.err()?))));
    }

    fn keep_one_for_rank(&mut self, config: &Config) {
        let rank = config.rank.local.or(config.rank.global).unwrap_or_else(|| {
            let warning = "FERRY_DEVICES has per-rank, but no MPI launcher has put a rank in the environment; \
                           taking the first device";
            self.warnings.push(warning.into());
            0
        });
        self.devices = vec![self.devices.swap_remove(rank as usize % self.devices.len())];
    }
}
