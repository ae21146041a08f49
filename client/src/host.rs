//! Opening a host's libraries and its registry of backends.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

use crate::api::{self, Api, Handle};
use crate::{Device, Format, Plugin};

/// Where the libraries lie relative to a build folder, an install prefix or a prefix's `bin`.
const LIBRARY_FOLDERS: [&str; 3] = [".", "lib", "../lib"];
const SONAME_VERSIONS: [u32; 2] = [1, 0];

/// A ggml host. It stays loaded until the process ends, because ggml cannot unload its backends.
pub struct Host {
    pub(crate) api: Api,
    folder: PathBuf,
}

impl Host {
    /// Opens the ggml in `folder`: llama.cpp's `build/bin`, or an install prefix.
    ///
    /// Of ggml's log, only warnings and errors are printed.
    pub fn open(folder: &Path) -> Result<&'static Self> {
        let (folder, version) = find_libraries(folder)?;
        // With the base library open already, libggml finds it whatever its search path is.
        open_library(&folder.join(format!("libggml-base.so.{version}")))?;
        let api = Api::find(open_library(&folder.join(format!("libggml.so.{version}")))?)?;
        // SAFETY: the callback ignores its user data.
        unsafe { (api.ggml_log_set)(print_problems, std::ptr::null_mut()) };
        Ok(Box::leak(Box::new(Self { api, folder })))
    }

    /// ggml's version, such as `1.0.0`.
    pub fn version(&self) -> String {
        // SAFETY: ggml returns a static string.
        unsafe { text((self.api.ggml_version)()) }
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
        ensure!(!registry.is_null(), "ggml did not accept the plugin {}", file.display());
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
            format!("no device is named `{name}`; there are: {}", names.join(", "))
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

fn find_libraries(root: &Path) -> Result<(PathBuf, u32)> {
    for folder in LIBRARY_FOLDERS.map(|folder| root.join(folder)) {
        for version in SONAME_VERSIONS {
            if folder.join(format!("libggml.so.{version}")).exists() {
                return Ok((folder.canonicalize()?, version));
            }
        }
    }
    bail!("no libggml.so.1 or libggml.so.0 in {} or its lib folder", root.display())
}

fn open_library(path: &Path) -> Result<&'static Library> {
    // SAFETY: ggml's initialisers have no preconditions, and its finalisers run only at exit.
    let library = unsafe { Library::new(path) };
    Ok(Box::leak(Box::new(library.with_context(|| format!("cannot load {}", path.display()))?)))
}

fn c_path(path: &Path) -> Result<CString> {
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
        eprint!("{}", unsafe { text(message) });
    }
}
