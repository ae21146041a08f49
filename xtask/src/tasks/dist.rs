//! `cargo xtask dist`: the files of a release.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::products::{self, Products, install};
use crate::project::Project;
use crate::vendors::{Purpose, Vendor, join};

pub fn run(project: &Project, vendor: Vendor) -> Result<()> {
    let archs = join(&vendor.architectures(project, Purpose::Release)?, ", ");
    eprintln!("==> Building kernels for {archs}");
    let products = products::release(project, vendor, Purpose::Release)?;
    let name = format!("ggml-rs-{}-{}-linux-x86_64", env!("CARGO_PKG_VERSION"), vendor.name());
    let _lock = products::lock_target(project)?;
    for file in package(&project.root, &products, &name)? {
        println!("dist/{file}");
    }
    Ok(())
}

/// Writes the products, their archive and the checksums to `root/dist`, and returns their names.
fn package(root: &Path, products: &Products, name: &str) -> Result<Vec<String>> {
    let sh = Shell::new()?;
    let work = sh.create_temp_dir()?;
    sh.change_dir(work.path());
    let tree = work.path().join(name);

    let mut files = Vec::new();
    for (product, folder) in [(&products.plugin, "lib"), (&products.cli, "bin")] {
        let file = product.file_name().context("a product has no name")?;
        install(product, &tree.join(folder).join(file))?;
        sh.copy_file(product, file)?;
        files.push(file.display().to_string());
    }
    for document in ["LICENSE", "README.md"] {
        sh.copy_file(root.join(document), &tree)?;
    }
    let archive = format!("{name}.tar.gz");
    cmd!(sh, "tar -czf {archive} --sort=name --owner=0 --group=0 {name}").quiet().run()?;
    files.push(archive);

    let checksums = sh.cmd("sha256sum").args(&files).read()?;
    sh.write_file("SHA256SUMS", checksums + "\n")?;
    files.push("SHA256SUMS".into());
    for file in &files {
        install(&work.path().join(file), &root.join("dist").join(file))?;
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_archive_unpacks_to_the_products_and_the_checksums_hold() -> Result<()> {
        let sh = Shell::new()?;
        let checkout = sh.create_temp_dir()?;
        let root = checkout.path();
        sh.change_dir(root);
        for file in ["LICENSE", "README.md", "libggml-rs-cuda.so", "ggml-rs"] {
            sh.write_file(file, file)?;
        }
        let (plugin, cli) = (root.join("libggml-rs-cuda.so"), root.join("ggml-rs"));
        package(root, &Products { folder: root.into(), plugin, cli }, "v1")?;

        sh.change_dir("dist");
        let checked = cmd!(sh, "sha256sum --check SHA256SUMS").env("LC_ALL", "C").read()?;
        assert_eq!(checked, "libggml-rs-cuda.so: OK\nggml-rs: OK\nv1.tar.gz: OK");
        cmd!(sh, "tar -xf v1.tar.gz").run()?;
        assert_eq!(sh.read_file("v1/lib/libggml-rs-cuda.so")?, "libggml-rs-cuda.so");
        assert_eq!(sh.read_file("v1/bin/ggml-rs")?, "ggml-rs");
        assert_eq!(sh.read_file("v1/LICENSE")?, "LICENSE");
        Ok(())
    }
}
