//! Replacing files that may be in use.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// Copies a file by replacing it whole: writing into a library would crash a process that uses it.
pub fn install(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let folder = to.parent().context("the destination has no folder")?;
        fs::create_dir_all(folder)?;
        let partial = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        fs::copy(from, &partial)?;
        anyhow::Ok(partial.persist(to)?)
    };
    copy().with_context(|| format!("copying {} to {}", from.display(), to.display()))
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn install_keeps_the_mode_and_spares_readers_of_the_old_file() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (from, to) = (folder.path().join("built"), folder.path().join("bin/tool"));
        fs::write(&from, "old")?;
        fs::set_permissions(&from, fs::Permissions::from_mode(0o755))?;
        install(&from, &to)?;
        let in_use = fs::File::open(&to)?;

        fs::write(&from, "new")?;
        install(&from, &to)?;
        assert_eq!(io::read_to_string(in_use)?, "old");
        assert_eq!(fs::read_to_string(&to)?, "new");
        assert_eq!(fs::metadata(&to)?.permissions().mode() & 0o777, 0o755);
        Ok(())
    }
}
