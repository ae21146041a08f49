//! Lists the profiles in `shipped/`, so that adding the file is all it takes to ship one.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shipped");
    let folder = fs::read_dir(Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("shipped"))?;
    let mut paths = folder.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();
    let mut list = String::new();
    for path in &paths {
        write!(list, "({:?}, include_str!({path:?})),", path.file_name().unwrap_or_default())?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("shipped.rs"), format!("&[{list}]"))?)
}
