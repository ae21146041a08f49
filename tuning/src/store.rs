//! Where profiles lie, and loading and saving them.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use ggml_rs_dispatch::Caps;
use ggml_rs_dispatch::policy::Policy;

use crate::profile::{Expected, Fault, Identity, Profile};
use crate::shipped;

/// The variable that says where profiles are.
pub const VARIABLE: &str = "GGML_RS_PROFILE";

/// Far more than any profile. A model's file, given by mistake, is not read whole.
const MAX_BYTES: u64 = 16 << 20;

/// Where to look for a card's profile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Location {
    /// Nowhere.
    #[default]
    Off,
    /// In a file that is named after the card.
    Folder(PathBuf),
    /// In this file.
    File(PathBuf),
}

impl Location {
    /// By [`VARIABLE`], or else in the user's configuration: a cache may be deleted at any time.
    pub fn from_env() -> Self {
        let read = |name| {
            let value = env::var_os(name).unwrap_or_default();
            let path = value.to_str().map_or_else(|| value.clone().into(), |v| v.trim().into());
            Some(path).filter(|path: &PathBuf| !path.as_os_str().is_empty())
        };
        match read(VARIABLE) {
            Some(path) if path.as_os_str().eq_ignore_ascii_case("off") => Self::Off,
            Some(path) if path.is_dir() || path.to_string_lossy().ends_with('/') => {
                Self::Folder(path)
            }
            Some(path) => Self::File(path),
            None => (read("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config"))))
                .map_or(Self::Off, |config| Self::Folder(config.join("ggml-rs/profiles"))),
        }
    }
}

/// `sm_90-132-nvidia-h100-80gb-hbm3.toml`. A new driver or build does not change it, so that the
/// stale file is found and the user is told.
pub fn file_name(Identity { device, architecture, processors, .. }: &Identity) -> String {
    let words = device.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let device = words.collect::<Vec<_>>().join("-").to_lowercase();
    format!("{}-{processors}-{device}.toml", architecture.0)
}

/// The outcome of looking for a profile.
#[derive(Clone, Debug)]
pub struct Found {
    /// Where it is, or would be.
    pub path: Option<PathBuf>,
    /// `None` if there is none, and none was asked for by name.
    pub profile: Result<Option<Profile>, Fault>,
}

impl Found {
    /// Looks for the profile of a card, or with no `identity` for a named file of an architecture.
    pub fn at(location: &Location, identity: Option<&Identity>, caps: &Caps) -> Self {
        let path = match (location, identity) {
            (Location::File(path), _) => path.clone(),
            (Location::Folder(folder), Some(identity)) => folder.join(file_name(identity)),
            _ => return Self { path: None, profile: Ok(None) },
        };
        let file = path.display().to_string();
        let expected = identity.map_or(Expected::Architecture, Expected::Card);
        let profile = match contents(&path) {
            Ok(bytes) => Profile::read(&file, &bytes, expected, caps).map(Some),
            Err(error) if is_absent(&error) && matches!(location, Location::Folder(_)) => Ok(None),
            Err(error) => Err(Fault { file, line: None, cause: error.to_string() }),
        };
        Self { path: Some(path), profile }
    }

    /// The policy of a card that is called `device`: this profile over the shipped ones.
    pub fn policy(&self, device: &str, caps: &Caps) -> Policy {
        let mut policy = default_policy(device, caps);
        if let (Some(path), Ok(Some(profile))) = (&self.path, &self.profile) {
            policy.tables.insert(0, Arc::new(profile.table(path.display().to_string())));
        }
        policy
    }
}

/// The policy of a card that is called `device`, for a user with no profile.
pub fn default_policy(device: &str, caps: &Caps) -> Policy {
    let tables = shipped::tables(shipped::FILES, device, caps).into_iter().map(Arc::new).collect();
    Policy { tables, ..Policy::new(caps.clone()) }
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A profile that is being added to.
pub struct Draft {
    /// What the next [`save`](Self::save) writes.
    pub profile: Profile,
    path: PathBuf,
    /// The file as we last wrote it, or would have.
    saved: String,
}

impl Draft {
    /// Goes on from `profile`, which was read from `path` or is empty.
    ///
    /// # Errors
    /// If no file can be written there, which is better learnt before measuring.
    pub fn new(path: &Path, profile: Profile) -> Result<Self> {
        // A link, as into a repository of settings, stays a link.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let draft = Self { saved: profile.to_string(), profile, path };
        draft.temporary().with_context(|| format!("cannot write {}", draft.path.display()))?;
        Ok(draft)
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces the file in one step. If it holds anything that would be lost, such as comments or
    /// a stale profile, it is kept under the name that is returned.
    ///
    /// # Errors
    /// If a file cannot be written. The old one is then as it was.
    pub fn save(&mut self) -> Result<Option<PathBuf>> {
        self.try_save().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn try_save(&mut self) -> io::Result<Option<PathBuf>> {
        let text = self.profile.to_string();
        let mut file = self.temporary()?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        let backup = match contents(&self.path) {
            Ok(old) if old == self.saved.as_bytes() => None,
            Err(error) if is_absent(&error) => None,
            _ => Some(self.back_up()?),
        };
        file.persist(&self.path)?;
        self.saved = text;
        Ok(backup)
    }

    fn temporary(&self) -> io::Result<tempfile::NamedTempFile> {
        if self.path.exists() && !self.path.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        fs::create_dir_all(folder)?;
        // The server that reads it may run as another user.
        tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(folder)
    }

    fn back_up(&self) -> io::Result<PathBuf> {
        let mut names = (1..).map(|number| self.path.with_added_extension(format!("{number}.bak")));
        let backup = names.find(|name| !name.exists()).expect("the numbers do not end");
        fs::copy(&self.path, &backup).map(|_| backup)
    }
}
