//! Recognition of the real hosts, and refusal of altered ones.

mod common;

use std::ffi::{CStr, c_void};
use std::{mem, ptr};

use ggml_rs_core::{Format, Refusal, Tensor};
use ggml_rs_ffi::{BufferInterface, BufferTypeInterface, Graph, Host, HostError, Node, raw};

fn hosts() -> [Host; 3] {
    [common::pinned_host(), common::conda_host(), common::old_conda_host()]
        .map(|p| Host::recognise(common::open(&p)).unwrap())
}

#[test]
fn each_host_gets_its_own_row_and_op_numbers() {
    let [pinned, conda, old_conda] = hosts();
    let names = ["MUL_MAT", "MUL_MAT_ID", "TOP_K", "GLU"];
    let op = |host: &Host, op| {
        // SAFETY: zero is a valid value of every field, and the host has these ops.
        unsafe { Node::new(host, &raw::Tensor { op, ..std::mem::zeroed() }).op() }
    };
    assert_eq!(pinned.layout().name, "ggml 1.0.0");
    assert_eq!([28, 29, 67, 98].map(|number| op(&pinned, number)), names);
    assert_eq!(conda.layout().name, "ggml 0.12.0 to 0.25.3");
    assert_eq!(old_conda.layout().name, "llama.cpp b8646");
    for host in [conda, old_conda] {
        assert_eq!([29, 30, 69, 95].map(|number| op(&host, number)), names);
        assert_eq!(op(&host, 28), "L2_NORM");
    }
}

#[test]
fn the_hosts_of_the_tests_are_known_and_a_later_commit_is_not() {
    for host in hosts() {
        assert!(host.is_tested(), "{}", host.build());
    }
    assert!(!altered(r#"char * ggml_commit(void) { return "0123abc"; }"#).unwrap().is_tested());
}

#[test]
fn hosts_before_the_compute_flag_want_every_node() {
    let whisper = common::given("GGML_RS_TEST_WHISPER").join("lib/libggml-base.so");
    let ollama = common::given("GGML_RS_TEST_OLLAMA").join("lib/ollama/libggml-base.so");
    let found = [whisper, ollama, common::old_conda_host()].map(|path| {
        let host = Host::recognise(common::open(&path)).unwrap();
        // SAFETY: zero is a valid value of every field.
        (host.layout().name, unsafe { Node::new(&host, &mem::zeroed()).is_wanted() })
    });
    assert_eq!(found, [("ggml 0.9.5", true), ("Ollama 0.24", true), ("llama.cpp b8646", false)]);
}

#[test]
fn what_follows_an_old_hosts_graph_is_not_its_uid() {
    // SAFETY: zero is a valid value of every field, and makes a graph with no nodes.
    let uids = hosts()
        .map(|host| unsafe { Graph::new(&host, &raw::Graph { uid: 7, ..mem::zeroed() }).uid() });
    assert_eq!(uids, [Some(7), Some(7), None]);
}

/// Calls the host's function `name`, which takes one pointer.
unsafe fn ask<T, R>(host: &Host, name: &CStr, object: *mut T) -> R {
    let address = host.library().symbol(name).unwrap().as_ptr();
    // SAFETY: the caller names the types.
    unsafe { mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut T) -> R>(address)(object) }
}

#[test]
fn each_host_finds_our_functions_in_the_tables_that_differ() {
    extern "C" fn alignment(_: *mut raw::BufferType) -> usize {
        4096
    }
    extern "C" fn is_host(_: *mut raw::BufferType) -> bool {
        true
    }
    extern "C" fn base(_: *mut raw::Buffer) -> *mut c_void {
        ptr::without_provenance_mut(0x7000)
    }
    let of_type = BufferTypeInterface {
        get_alignment: Some(alignment),
        is_host: Some(is_host),
        ..Default::default()
    };
    let of_buffer = BufferInterface { get_base: Some(base), ..Default::default() };
    for host in hosts() {
        let (device, context) =
            (ptr::without_provenance_mut(0x10), ptr::without_provenance_mut(0x20));
        let buffer_type = host.new_buffer_type(&of_type, device, ());
        // SAFETY: the types are those of ggml-backend.h, and nothing follows the made-up pointers.
        unsafe {
            let buffer = host.new_buffer(&of_buffer, buffer_type, context, 123);
            assert_eq!(ask::<_, usize>(&host, c"ggml_backend_buft_get_device", buffer_type), 0x10);
            assert_eq!(ask::<_, usize>(&host, c"ggml_backend_buffer_get_alignment", buffer), 4096);
            assert_eq!(ask::<_, usize>(&host, c"ggml_backend_buffer_get_base", buffer), 0x7000);
            assert_eq!(ask::<_, usize>(&host, c"ggml_backend_buffer_get_size", buffer), 123);
            assert!(ask::<_, bool>(&host, c"ggml_backend_buffer_is_host", buffer));
            assert_eq!(host.buffer_context(buffer), context);
            ask::<_, ()>(&host, c"ggml_backend_buffer_free", buffer);
        }
    }
}

#[test]
fn tensors_are_checked_before_they_are_described() {
    let [host, ..] = hosts();
    let describe = |r#type, ne, nb| {
        // SAFETY: zero is a valid value of every field, and the tensor outlives its node.
        unsafe {
            let tensor = raw::Tensor { r#type, ne, nb, view_offs: 68, ..mem::zeroed() };
            Node::new(&host, &tensor).describe()
        }
    };
    let refusal = |reason| Err(Refusal::Unsupported(reason));
    let (q8_0, q8_k, strides) = (Format::Q8_0 as u32, 15, [34, 68, 204, 204]);
    assert_eq!(
        describe(q8_0, [64, 3, 1, 1], strides),
        Ok(Tensor::packed(Format::Q8_0, [64, 3, 1, 1], 68))
    );
    assert_eq!(describe(q8_0, [48, 3, 1, 1], strides), refusal("a row that ends inside a block"));
    assert_eq!(describe(q8_k, [256, 1, 1, 1], strides), refusal("an unknown format"));
    let out_of_range = refusal("a shape or stride out of range");
    assert_eq!(describe(q8_0, [64, -3, 1, 1], strides), out_of_range);
    assert_eq!(describe(q8_0, [64, 1 << 40, 1 << 40, 1], [34, 0, 0, 0]), out_of_range);
    assert_eq!(describe(q8_0, [64, 3, 1, 1], [34, 1 << 63, 0, 0]), out_of_range);
}

/// The pinned host, with the functions in `source` in place of its own.
fn altered(source: &str) -> Result<Host, HostError> {
    let folder = tempfile::tempdir().unwrap();
    let (path, real) = (folder.path().join("libaltered.so"), common::pinned_host());
    // Were the real host first loaded as a dependency of the altered one, its own calls would bind
    // to the altered functions, for every test in this process.
    common::open(&real);
    let rpath = format!("-Wl,--no-as-needed,-rpath,{}", real.parent().unwrap().display());
    let flags = ["-shared", "-fPIC", &rpath, "-o"].map(AsRef::as_ref);
    common::compile(source, &[&flags[..], &[path.as_os_str(), real.as_os_str()]].concat());
    Host::recognise(common::open(&path))
}

#[test]
fn an_unaltered_copy_is_served() {
    assert_eq!(altered("int unrelated;").unwrap().layout().name, "ggml 1.0.0");
}

#[test]
fn a_longer_table_is_refused_with_what_was_found_and_what_would_work() {
    let source = "void * ggml_backend_buffer_get_type(void ** buffer) { return buffer[15]; }";
    let message = altered(source).err().unwrap().to_string();
    assert!(message.starts_with("ggml 1.0.0 is not supported"), "{message}");
    assert!(message.contains("15 buffer slots"), "{message}");
    assert!(message.ends_with("use a host from ggml 0.9.5 to ggml 1.0.0"), "{message}");
}

#[test]
fn a_changed_tensor_is_refused() {
    let source = "char * ggml_get_name(char * tensor) { return tensor + 264; }";
    assert!(matches!(altered(source), Err(HostError::UnknownLayout { .. })));
}

#[test]
fn a_longer_graph_is_refused() {
    let source = "char * ggml_graph_nodes(char * graph) { return graph + 104; }";
    assert!(altered(source).err().unwrap().to_string().contains("104-byte graphs"));
}

#[test]
fn a_host_is_served_whatever_ops_it_lacks() {
    assert!(altered(r#"const char * ggml_op_name(int op) { return "NONE"; }"#).is_ok());
}

#[test]
fn a_host_with_no_version_is_refused_in_words() {
    let source = "char * ggml_version(void) { return 0; }
                  char * ggml_graph_nodes(char * graph) { return graph + 104; }";
    assert!(altered(source).err().unwrap().to_string().starts_with("ggml ? is not supported"));
}

#[test]
fn another_library_is_refused() {
    let libc = common::open("libc.so.6".as_ref());
    assert!(matches!(Host::recognise(libc), Err(HostError::MissingSymbol(_))));
}
