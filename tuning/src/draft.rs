//! Adds to a profile's file, which another run may be adding to as well.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};
use ggml_rs_dispatch::TunedModel;
use tempfile::NamedTempFile;

use crate::profile::{Identity, Profile, Record};
use crate::store::{VARIABLE, contents, is_absent};

/// A profile that is being added to.
pub struct Draft {
    /// The file, as it was last read or written.
    pub profile: Profile,
    /// The card as it is now.
    identity: Identity,
    path: PathBuf,
}

impl Draft {
    /// Goes on from `profile`, if that was read from `path`.
    ///
    /// # Errors
    /// If no file can be written there, which is better learnt before measuring.
    pub fn new(path: &Path, identity: Identity, profile: Option<Profile>) -> Result<Self> {
        // Such as `~friend` or `$PROFILES`, which would become a folder of that name.
        if let Some(start) = path.iter().next().map(Path::new) {
            let is_unexpanded = start.to_string_lossy().starts_with(['~', '$']) && !start.exists();
            ensure!(
                !is_unexpanded,
                "no shell has expanded `{}` in {}; give the whole path",
                start.display(),
                path.display()
            );
        }
        // A link, as into a repository of settings, stays a link.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let profile = profile.unwrap_or_else(|| Profile::new(identity.clone()));
        let draft = Self { profile, identity, path };
        draft.temporary().map_err(|cause| draft.unwritable(cause))?;
        Ok(draft)
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the entries were measured with another driver or other kernels.
    pub fn is_outdated(&self) -> bool {
        self.profile.identity.change(&self.identity).is_some()
    }

    /// Adds `records` to what the file holds now, and replaces it in one step. If it holds anything
    /// that would be lost, such as comments, it is kept under the name that is returned.
    ///
    /// # Errors
    /// If a file cannot be written. The old one is then as it was.
    pub fn add(&mut self, records: &[Record]) -> Result<Option<PathBuf>> {
        self.add_all(records, &[])
    }

    /// The same with `models` too.
    ///
    /// # Errors
    /// As for [`add`](Self::add).
    pub fn add_all(
        &mut self,
        records: &[Record],
        models: &[TunedModel],
    ) -> Result<Option<PathBuf>> {
        self.try_add(records, models).map_err(|cause| self.unwritable(cause))
    }

    fn unwritable(&self, cause: io::Error) -> Error {
        let file = self.path.display();
        anyhow!("cannot write {file}: {cause}; mend that, or set {VARIABLE} to another place")
    }

    fn try_add(
        &mut self,
        records: &[Record],
        models: &[TunedModel],
    ) -> io::Result<Option<PathBuf>> {
        let mut file = self.temporary()?;
        // The file itself is replaced, so a lock on it would not last.
        let turn = File::open(self.folder())?;
        turn.lock()?;

        let old = contents(&self.path);
        let text = old.as_ref().ok().and_then(|bytes| str::from_utf8(bytes).ok());
        let stored = text.and_then(|text| text.parse::<Profile>().ok());
        let stored = stored.filter(|stored| stored.identity.is_same_card(&self.identity));
        let is_whole = stored.as_ref().is_some_and(|it| Some(&*it.to_string()) == text);
        let mut profile = stored.unwrap_or_else(|| self.profile.clone());
        profile.identity = self.identity.clone();
        records.iter().for_each(|&record| profile.insert(record));
        models.iter().for_each(|model| profile.insert_model(model.clone()));

        file.write_all(profile.to_string().as_bytes())?;
        if let Ok(metadata) = self.path.metadata() {
            file.as_file().set_permissions(metadata.permissions())?;
        }
        file.as_file().sync_all()?;
        let loses_nothing = is_whole || old.as_ref().is_err_and(is_absent);
        let backup = (!loses_nothing).then(|| self.back_up()).transpose()?;
        file.persist(&self.path)?;
        self.profile = profile;
        Ok(backup)
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        if self.path.exists() && !self.path.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        fs::create_dir_all(self.folder())?;
        // The server that reads it may run as another user.
        tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(self.folder())
    }

    fn back_up(&self) -> io::Result<PathBuf> {
        let mut names = (1..).map(|number| self.path.with_added_extension(format!("{number}.bak")));
        let backup = names.find(|name| !name.exists()).expect("the numbers do not end");
        fs::copy(&self.path, &backup).map(|_| backup)
    }
}
