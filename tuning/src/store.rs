//! Where profiles lie, and loading them.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ggml_rs_core::Caps;
use ggml_rs_core::text::{expand_home, quoted, yes_or_no};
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
        let says = |path: &Path| path.to_str().and_then(yes_or_no);
        match read(VARIABLE).filter(|path| says(path) != Some(true)) {
            Some(path) if says(&path) == Some(false) => Self::Off,
            Some(path) => {
                let is_folder = path.to_string_lossy().ends_with('/');
                let path = expand_home(path);
                if is_folder || path.is_dir() { Self::Folder(path) } else { Self::File(path) }
            }
            None => {
                let config = read("XDG_CONFIG_HOME").map(expand_home);
                let config = config.or_else(|| Some(env::home_dir()?.join(".config")));
                config.map_or(Self::Off, |config| Self::Folder(config.join("ggml-rs/profiles")))
            }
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
    /// Other profiles in its folder, which the user may believe to be in use.
    pub strays: Vec<(PathBuf, Identity)>,
}

impl Found {
    /// Looks for the profile of a card, or with no `identity` for a named file of an architecture.
    pub fn at(location: &Location, identity: Option<&Identity>, caps: &Caps) -> Self {
        let path = match (location, identity) {
            (Location::File(path), _) => path.clone(),
            (Location::Folder(folder), Some(identity)) => folder.join(file_name(identity)),
            _ => return Self { path: None, profile: Ok(None), strays: Vec::new() },
        };
        let file = path.display().to_string();
        let expected = identity.map_or(Expected::Architecture, Expected::Card);
        let profile = match contents(&path) {
            Ok(bytes) => Profile::read(&file, &bytes, expected, caps).map(Some),
            Err(error) if is_absent(&error) && matches!(location, Location::Folder(_)) => Ok(None),
            Err(error) => Err(Fault { file, line: None, cause: error.to_string() }),
        };
        let mut strays = Vec::new();
        if let (Location::Folder(folder), Some(identity)) = (location, identity) {
            // Where several cards have been tuned, each one's file is rightly beside the others'.
            let has_own = !matches!(profile, Ok(None));
            let others = stored_in(folder).into_iter().filter(|(file, _)| *file != path);
            strays.extend(others.filter_map(|(file, other)| Some((file, other.ok()?.identity))));
            strays.retain(|(file, other)| {
                let may_be_meant = !has_own && other.architecture == identity.architecture;
                may_be_meant || !file.ends_with(file_name(other))
            });
        }
        Self { path: Some(path), profile, strays }
    }

    /// What to tell the user of the card as it is `now`.
    pub fn advice(&self, now: Option<&Identity>) -> Vec<String> {
        let stray = |(file, other): &(PathBuf, Identity)| {
            let Identity { device, architecture, .. } = other;
            let remedy = if now.is_some_and(|now| now.architecture == *architecture) {
                format!("`ggml-rs profile import {}` puts it to use", quoted(file))
            } else {
                format!("only a card of {} can import it", architecture.0)
            };
            format!(
                "{} ({device}) is not this card's profile, and is not used; {remedy}",
                file.display()
            )
        };
        self.outdated(now).into_iter().chain(self.strays.iter().map(stray)).collect()
    }

    fn outdated(&self, now: Option<&Identity>) -> Option<String> {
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
            policy.models = profile.models.clone().into();
        }
        policy
    }
}

/// The policy of a card that is called `device`, for a user with no profile.
pub fn default_policy(device: &str, caps: &Caps) -> Policy {
    let tables = shipped::tables(shipped::FILES, device, caps).into_iter().map(Arc::new).collect();
    Policy { tables, ..Policy::new(caps.clone()) }
}

/// The profile in `path`, whatever card it is for.
///
/// # Errors
/// If it cannot be read, or is malformed.
pub fn load(path: &Path) -> Result<Profile, Fault> {
    let file = path.display().to_string();
    match contents(path) {
        Ok(bytes) => Profile::read_any(&file, &bytes),
        Err(error) => Err(Fault { file, line: None, cause: error.to_string() }),
    }
}

/// The files in `folder` whose names are like a profile's, in the order of those.
pub fn stored_in(folder: &Path) -> Vec<(PathBuf, Result<Profile, Fault>)> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    // A browser or a chat program may have added `.txt`.
    let is_named_so = |file: &PathBuf| {
        let name = file.to_string_lossy().to_lowercase();
        name.trim_end_matches(".txt").ends_with(".toml") && file.is_file()
    };
    let mut files: Vec<_> = files.filter(is_named_so).collect();
    files.sort();
    files.into_iter().map(|file| (file.clone(), load(&file))).collect()
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

pub(crate) fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
