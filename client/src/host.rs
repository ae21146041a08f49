//! Opening a host's libraries and its registry of backends.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ggml_rs_core::text::printable;
use libloading::Library;

use crate::api::{self, Api, Handle, Hints};
use crate::{Device, Format, Plugin};

/// Where the libraries lie relative to a build folder, an install prefix, a prefix's `bin` or a
/// checkout.
const LIBRARY_FOLDERS: [&str; 6] = [".", "lib", "../lib", "lib64", "../lib64", "build/bin"];
/// The ends of their names. Old hosts have only the last.
const SUFFIXES: [&str; 3] = ["so.1", "so.0", "so"];

/// A host that lacks this library or function, which all that we serve have.
#[derive(Debug, thiserror::Error)]
#[error("this llama.cpp is too old: it has no {0}")]
pub struct OldHost(pub &'static str);

/// A ggml host. It stays loaded until the process ends, because ggml cannot unload its backends.
pub struct Host {
    pub(crate) api: Api,
    /// Older hosts lack them.
    pub(crate) hints: Option<Hints>,
    folder: PathBuf,
}

impl Host {
    /// Opens the ggml in `folder`: llama.cpp's `build/bin`, or an install prefix.
    ///
    /// Of ggml's log, only warnings and errors are printed.
    pub fn open(folder: &Path) -> Result<&'static Self> {
        let folder = find_libraries(folder)?;
        let open = |name| open_library(&library_in(&folder, name).ok_or(OldHost("libggml-base"))?);
        // With the base library open already, libggml finds it whatever its search path is.
        open("ggml-base")?;
        let library = open("ggml")?;
        let (api, hints) = (Api::find(library)?, Hints::find(library).ok());
        // SAFETY: the callback ignores its user data.
        unsafe { (api.ggml_log_set)(print_problems, std::ptr::null_mut()) };
        Ok(Box::leak(Box::new(Self { api, hints, folder })))
    }

    /// ggml's version, such as `1.0.0`.
    pub fn version(&self) -> String {
        // SAFETY: ggml returns a static string.
        unsafe { text((self.api.ggml_version)()) }
    }

    /// Opens another of its libraries, such as `llama`.
    pub(crate) fn library(&self, name: &str) -> Result<&'static Library> {
        open_library(&library_in(&self.folder, name).with_context(|| {
            let folder = self.folder.display();
            format!("there is no lib{name} in {folder}; pass --host with a llama.cpp's build/bin")
        })?)
    }

    /// Loads the host's own backends and, as ggml always does, `GGML_BACKEND_PATH` if it is set.
    pub fn load_backends(&self) -> Result<()> {
        let folder = c_path(&self.folder)?;
        // SAFETY: the path outlives the call.
        unsafe { (self.api.ggml_backend_load_all_from_path)(folder.as_ptr()) };
        Ok(())
    }

    /// Loads one backend from a file.
    pub fn load_plugin(&'static self, file: &Path) -> Result<Plugin> {
        // Given a bare file name, the loader would search the system's folders instead.
        let path = file.canonicalize().with_context(|| format!("no plugin {}", file.display()))?;
        let path = c_path(&path)?;
        // SAFETY: the path outlives the call.
        let registry = unsafe { (self.api.ggml_backend_load)(path.as_ptr()) };
        ensure!(
            !registry.is_null(),
            "ggml did not accept the plugin {}; `ggml-rs doctor` says why",
            file.display()
        );
        Ok(Plugin { host: self, registry })
    }

    /// The devices of every backend loaded so far.
    pub fn devices(&'static self) -> Vec<Device> {
        // SAFETY: every index is below the count, and devices are never removed.
        unsafe {
            (0..(self.api.ggml_backend_dev_count)())
                .map(|index| Device { host: self, raw: (self.api.ggml_backend_dev_get)(index) })
                .collect()
        }
    }

    /// The device with this name, in any letter case.
    pub fn device(&'static self, name: &str) -> Result<Device> {
        let devices = self.devices();
        let found = devices.iter().find(|device| device.name().eq_ignore_ascii_case(name.trim()));
        found.copied().with_context(|| {
            let names: Vec<_> = devices.iter().map(Device::name).collect();
            format!("no device is named `{name}`; choose one of {}", names.join(", "))
        })
    }

    /// Decodes whole blocks with ggml's own decoder.
    pub fn to_float(&self, format: Format, bytes: &[u8]) -> Vec<f32> {
        if format == Format::F32 {
            return bytes.chunks_exact(4).map(bytemuck::pod_read_unaligned).collect();
        }
        // SAFETY: ggml checks the id and returns an entry of a static table.
        let traits = unsafe { &*(self.api.ggml_get_type_traits)(format as u32) };
        assert_eq!(traits.block_bytes as u64, format.block_bytes(), "this ggml lacks {format}");
        let to_float = traits.to_float.unwrap_or_else(|| panic!("ggml cannot decode {format}"));
        let count = bytes.len() / traits.block_bytes * traits.block_elements as usize;

        let mut aligned = vec![0u32; bytes.len().div_ceil(4)];
        bytemuck::cast_slice_mut(&mut aligned)[..bytes.len()].copy_from_slice(bytes);
        let mut values = vec![0.0; count];
        // SAFETY: both buffers hold `count` elements, and no block needs more than 4-byte alignment.
        unsafe { to_float(aligned.as_ptr().cast(), values.as_mut_ptr(), count as i64) };
        values
    }
}

fn find_libraries(root: &Path) -> Result<PathBuf> {
    let place = root.display();
    ensure!(root.is_dir(), "there is no folder {place}; pass --host with llama.cpp's build/bin");
    let folders = LIBRARY_FOLDERS.map(|folder| root.join(folder));
    if let Some(folder) = folders.iter().find(|folder| library_in(folder, "ggml").is_some()) {
        return Ok(folder.canonicalize()?);
    }
    // ggml was once a part of libllama, which had no version in its name then.
    let llama = folders.iter().find_map(|folder| library_in(folder, "llama"));
    ensure!(!llama.is_some_and(|file| file.ends_with("libllama.so")), OldHost("libggml"));
    bail!(
        "there is no libggml in {place} or its lib folder; pass --host with the folder of a \
         llama.cpp that was built with shared libraries"
    )
}

fn library_in(folder: &Path, name: &str) -> Option<PathBuf> {
    SUFFIXES.iter().map(|end| folder.join(format!("lib{name}.{end}"))).find(|file| file.exists())
}

fn open_library(path: &Path) -> Result<&'static Library> {
    // SAFETY: ggml's initialisers have no preconditions, and its finalisers run only at exit.
    let library = unsafe { Library::new(path) };
    Ok(Box::leak(Box::new(library.with_context(|| format!("cannot load {}", path.display()))?)))
}

pub(crate) fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// # Safety
/// `pointer` is a C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

unsafe extern "C" fn print_problems(level: c_int, message: *const c_char, _: Handle) {
    if matches!(level, api::LOG_LEVEL_WARN | api::LOG_LEVEL_ERROR) {
        // SAFETY: ggml passes a C string.
        eprint!("{}", printable(&unsafe { text(message) }));
    }
}
