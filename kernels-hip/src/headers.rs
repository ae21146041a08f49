//! Checks `api` against AMD's own header, which comes with ROCm.

use std::fmt::Write;
use std::fs;
use std::mem::offset_of;
use std::process::Command;

use ggml_rs_tests::{given_path, succeed};

use crate::api::{CONSTANTS, Properties, SIGNATURES};

/// Compares functions as the calling convention sees them: `p` is a pointer, and a digit the size
/// of an integer.
const PRELUDE: &str = r"
#include <cstddef>
#include <hip/hip_runtime_api.h>
#include <string_view>
#include <type_traits>
template <class T> constexpr char kind = std::is_pointer_v<T> ? 'p' : '0' + sizeof(T);
template <class R, class... A> constexpr bool has(R (*)(A...), std::string_view kinds) {
    const char own[] = {kind<R>, kind<A>..., 0};
    return kinds == own;
}
using P = hipDeviceProp_tR0600;
";

fn kind(rust_type: &&str) -> char {
    match *rust_type {
        "Status" | "c_int" | "c_uint" => '4',
        "usize" | "u64" => '8',
        other if other == "Handle" || other.starts_with('*') => 'p',
        other => panic!("no kind for {other}"),
    }
}

macro_rules! fields {
    ($($name:ident),*) => {
        [$((stringify!($name), offset_of!(Properties, $name), field_size(|p| &p.$name))),*]
    };
}

fn field_size<T>(_: fn(&Properties) -> &T) -> usize {
    size_of::<T>()
}

#[test]
#[ignore = "needs ROCm's include folder in GGML_RS_TEST_HIP_HEADERS"]
fn structs_constants_and_functions_are_the_headers() -> Result<(), Box<dyn std::error::Error>> {
    let mut source = format!("{PRELUDE}static_assert(sizeof(P) == {});\n", size_of::<Properties>());
    let fields = fields!(
        name,
        sharedMemPerBlock,
        maxThreadsPerBlock,
        multiProcessorCount,
        integrated,
        gcnArchName
    );
    for (name, offset, size) in fields {
        writeln!(source, "static_assert(offsetof(P, {name}) == {offset});")?;
        writeln!(source, "static_assert(sizeof(P::{name}) == {size});")?;
    }
    for (name, value) in CONSTANTS {
        writeln!(source, "static_assert({name} == {value});")?;
    }
    for (name, types) in SIGNATURES {
        let kinds: String = types.iter().map(kind).collect();
        writeln!(source, "static_assert(has({name}, \"{kinds}\"));")?;
    }
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("check.cpp");
    fs::write(&file, source)?;
    // Without the overloads for C++, each name is one function.
    let defines = ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"];
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++20", "-fsyntax-only"]).args(defines).arg(file);
    succeed(compiler.arg("-I").arg(given_path("GGML_RS_TEST_HIP_HEADERS")?))?;
    Ok(())
}
