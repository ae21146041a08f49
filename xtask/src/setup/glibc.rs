//! The old C library that releases are linked against, so that they run on older systems.

use std::fs;

use anyhow::Result;

use super::conda;
use crate::products::Products;
use crate::project::Project;

/// The minor version: that of RHEL 8 and Debian 10.
pub const OLDEST: u32 = 28;

/// rustc's flags for a final link against it. Only that link decides the versions of symbols.
pub fn link_flags(project: &Project) -> Result<Vec<String>> {
    let spec = format!("sysroot_linux-64 2.{OLDEST}.*");
    let create = |prefix: &_, work: &_| conda::create(project, prefix, work, &[&spec]);
    let prefix = project.cache.entry(&format!("glibc-2.{OLDEST}"), &spec, create)?;
    let root = prefix.join("x86_64-conda-linux-gnu/sysroot");
    let root = root.display();
    let arguments = [
        format!("--sysroot={root}"),
        // gcc would look beside itself first, and find the system's start files and libraries.
        format!("-B{root}/usr/lib64"),
        format!("-L{root}/usr/lib64"),
        // This system's libgcc_s needs this system's glibc. The user's needs the user's.
        "-Wl,--allow-shlib-undefined".into(),
    ];
    Ok(arguments.map(|argument| format!("-Clink-arg={argument}")).into())
}

/// The minor version of the glibc that the products need, and at least [`OLDEST`].
pub fn needed_by(products: &Products) -> Result<u32> {
    Ok(newest_named(&fs::read(&products.plugin)?).max(newest_named(&fs::read(&products.cli)?)))
}

/// By the names of versions anywhere in the file, since the SYCL plugin carries a second library.
fn newest_named(file: &[u8]) -> u32 {
    const PREFIX: &[u8] = b"\0GLIBC_2.";
    let minor = |start: usize| {
        let digits = file[start + PREFIX.len()..].iter().take_while(|byte| byte.is_ascii_digit());
        digits.take(3).fold(0, |number, digit| 10 * number + u32::from(digit - b'0'))
    };
    memchr::memmem::find_iter(file, PREFIX).map(minor).fold(OLDEST, u32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_version_counts() {
        assert_eq!(newest_named(b"\0GLIBC_2.2.5\0GLIBC_2.34\0GLIBC_2.9\0GLIBCXX_3.4.40\0"), 34);
        assert_eq!(newest_named(b"\0GLIBC_2.17\0"), OLDEST);
    }
}
