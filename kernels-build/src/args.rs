//! Derives the kernels' launch structs from their one definition, in Rust.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

/// Writes a header into `out` for each file whose name ends in `args.rs`, at the same place as in
/// its crate. A change then recompiles only the kernels of the families that use it.
pub(crate) fn write_headers(out: &Path) -> Result<()> {
    let shared = Path::new(ggml_rs_kernels_common::DEVICE_FOLDER).with_file_name("src");
    for root in [&shared, Path::new(ggml_rs_ops::SOURCE_FOLDER)] {
        for entry in WalkDir::new(root) {
            let source = entry?.into_path();
            if source.to_string_lossy().ends_with("args.rs") {
                let header = out.join(source.strip_prefix(root)?).with_extension("h");
                fs::create_dir_all(header.parent().context("a header is in a folder")?)?;
                fs::write(header, translate(&source)?)?;
            }
        }
    }
    Ok(())
}

fn translate(source: &Path) -> Result<Vec<u8>> {
    let text = fs::read_to_string(source)?;
    let after = |start: &'static str| text.lines().filter_map(move |line| line.strip_prefix(start));
    let modules = after("use crate::").chain(after("use ggml_rs_kernels_common::"));
    let modules = modules.filter_map(|path| Some(path.split_once("args::")?.0));
    // In quotes, `args.h` would be the including header itself.
    let includes = modules.map(|module| format!("{}args.h", module.replace("::", "/")));
    let mut config = cbindgen::Config {
        pragma_once: true,
        no_includes: true,
        sys_includes: ["stdint.h".into()].into_iter().chain(includes).collect(),
        documentation: false,
        ..Default::default()
    };
    // cbindgen emits only the types that it is asked for by name.
    let declared = text.split("#[repr(").skip(1).filter_map(|item| {
        let mut words =
            item.split_whitespace().skip_while(|word| !["struct", "enum"].contains(word));
        words.nth(1).map(str::to_owned)
    });
    config.export.include = declared.collect();
    let mut header = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src(source).generate()?.write(&mut header);
    Ok(header)
}
