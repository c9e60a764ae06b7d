//! What is installed, and what each device offers. It queues no task, and leaves the network be.

use std::fs;

use jumar::hal::vendor::{self, Runtime, VendorNpu};
use jumar::hal::{PathCapabilities, Reductions};
use serde::Serialize;

/// More than a server holds. Only `jumar exec` shows a process more.
const MAX_DEVICES: u32 = 256;

#[derive(Serialize)]
pub struct Survey {
    /// Whether the devices are the mock's, behind jumar's own library.
    pub drop_in: bool,
    pub libraries: Vec<Library>,
    pub packages: Vec<Package>,
    pub chip: &'static str,
    pub soc_name: &'static str,
    pub device_count: u32,
    pub devices: Vec<Device>,
}

#[derive(Serialize)]
pub struct Library {
    pub name: &'static str,
    pub path: Option<String>,
    /// Each name that did not load, with the cause.
    pub tried: Vec<String>,
}

#[derive(Serialize)]
pub struct Package {
    pub name: &'static str,
    pub version: String,
}

#[derive(Default, Serialize)]
pub struct Device {
    pub id: u32,
    /// Why it did not open.
    pub error: Option<String>,
    pub physical_id: Option<u32>,
    pub sdid: Option<u32>,
    pub super_pod: Option<u32>,
    pub mainboard: Option<u64>,
    pub capabilities: Vec<Capability>,
    pub lacks: Vec<Lack>,
}

#[derive(PartialEq, Serialize)]
pub struct Capability {
    pub name: String,
    /// The types that it reduces, if it is about reducing.
    pub types: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub struct Lack {
    pub capability: &'static str,
    pub why: String,
    pub remedy: &'static str,
}

impl Survey {
    pub fn of(runtime: &'static Runtime) -> Self {
        let device = |id| match runtime.open(id) {
            Ok(device) => Device::of(&device),
            Err(error) => Device {
                id,
                error: Some(error.to_string()),
                ..Device::default()
            },
        };
        let package = |package: vendor::Package| Package {
            name: package.name,
            version: package.version,
        };
        Self {
            drop_in: is_drop_in(runtime.libraries()[0]),
            libraries: runtime.libraries().map(Library::of).into(),
            packages: runtime.packages().into_iter().map(package).collect(),
            chip: runtime.chip().name(),
            soc_name: runtime.soc_name(),
            device_count: runtime.device_count(),
            devices: (0..runtime.device_count().min(MAX_DEVICES))
                .map(device)
                .collect(),
        }
    }

    /// The first device that did not open.
    pub fn error(&self) -> Option<String> {
        self.devices.iter().find_map(|device| device.error.clone())
    }
}

/// The drop-in exports the vendor's names and no other, but each of its files links to one of ours.
pub fn is_drop_in(library: &vendor::Library) -> bool {
    let file = library
        .path
        .as_ref()
        .and_then(|path| fs::canonicalize(path).ok());
    let name = file.as_ref().and_then(|file| file.file_name()?.to_str());
    name.is_some_and(|name| name.starts_with("libjumar"))
}

/// The error of a load, and what to do about it where it does not say.
pub fn with_remedy(error: &jumar::Error) -> String {
    let text = error.to_string();
    let remedy = match error.kind() {
        _ if text.contains("stub library") => {
            "; install the Ascend driver, and keep the toolkit's devlib folder off LD_LIBRARY_PATH"
        }
        jumar::ErrorKind::NotFound => "; with no NPU, try `jumar exec -- jumar doctor`",
        _ => "",
    };
    text + remedy
}

impl Library {
    fn of(library: &vendor::Library) -> Self {
        let tried = |it: &vendor::Attempt| format!("{} ({})", it.path.display(), it.cause);
        Self {
            name: library.name,
            path: library.path.as_ref().map(|path| path.display().to_string()),
            tried: library.attempts.iter().map(tried).collect(),
        }
    }
}

impl Device {
    fn of(device: &VendorNpu) -> Self {
        let (facts, info) = (device.facts(), device.npu().info());
        let can = &info.capabilities;
        let mut capabilities = Vec::from_iter(reducing("copies", can.copy_reduces));
        capabilities.extend(can.counting_notifies.then(|| plain("counting notifies")));
        let ccu = "a CCU on each of two dies, if no other process or library has it";
        capabilities.extend((can.ccu_dies > 0).then(|| plain(ccu)));
        for (name, path) in [("mapped", can.mapped), ("UB", can.ub), ("RoCE", can.roce)] {
            capabilities.extend(path.iter().flat_map(|path| of_path(name, path)));
        }
        let lack = |lack: &vendor::Lack| Lack {
            capability: lack.capability,
            why: lack.why.clone(),
            remedy: lack.remedy,
        };
        Self {
            id: info.id,
            error: None,
            physical_id: Some(facts.physical_id),
            sdid: facts.sdid,
            super_pod: facts.super_pod,
            mainboard: facts.mainboard,
            capabilities,
            lacks: device.lacks().iter().map(lack).collect(),
        }
    }
}

fn of_path(name: &str, path: &PathCapabilities) -> impl Iterator<Item = Capability> + use<> {
    let all = [
        Some(plain(&format!("{name} transfers"))),
        reducing(&format!("{name} reads"), path.read_reduces),
        reducing(&format!("{name} writes"), path.write_reduces),
    ];
    all.into_iter().flatten()
}

fn plain(name: &str) -> Capability {
    let (name, types) = (name.into(), Vec::new());
    Capability { name, types }
}

fn reducing(what: &str, reductions: Reductions) -> Option<Capability> {
    let mut types = Vec::from_iter(reductions.iter().map(|it| it.dtype.to_string()));
    types.dedup();
    let name = format!("reducing {what}");
    (!types.is_empty()).then_some(Capability { name, types })
}
