//! Where profiles lie, and loading them.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ggml_rs_core::Caps;
use ggml_rs_dispatch::Policy;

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

/// `sm_90-132-nvidia-h100-80gb-hbm3.toml`. A new driver or build does not change it.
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

    /// What to tell the user about a profile that is in use but out of date for the card as it is `now`.
    pub fn advice(&self, now: Option<&Identity>) -> Option<String> {
        let profile = self.profile.as_ref().ok()?.as_ref()?;
        let change = now.and_then(|now| profile.identity.change(now));
        let change = change.map(|change| format!("the profile was measured with {change}"));
        let lost = profile.lost_kernels.first().map(|first| {
            let count = profile.lost_kernels.len();
            format!("the default kernel stands in for {count} of the profile's, as at {first}")
        });
        let causes = Vec::from_iter([change, lost].into_iter().flatten()).join(", and ");
        (!causes.is_empty()).then(|| format!("{causes}; `ggml-rs tune --again` may help"))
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

pub(crate) fn is_absent(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

pub(crate) fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
