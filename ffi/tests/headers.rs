//! Our structs, constants and slot tables against the pinned host's headers. Each fact becomes a
//! static assertion in C.

mod common;

use std::mem::offset_of;

use ggml_rs_ffi::{
    BackendInterface, BufferInterface, BufferTypeInterface, DeviceInterface, LAYOUTS,
    RegistryInterface, raw,
};

fn assert_in_c(facts: &[String]) {
    assert!(!facts.is_empty());
    let mut source = String::from("#include \"ggml-impl.h\"\n#include \"ggml-backend-impl.h\"\n");
    for fact in facts {
        source += &format!("_Static_assert({fact}, \"{fact}\");\n");
    }
    common::compile(&source, &["-fsyntax-only".as_ref()]);
}

#[test]
#[should_panic(expected = "GGML_MAX_SRC == 3")]
fn a_wrong_fact_is_caught() {
    assert_in_c(&["GGML_MAX_SRC == 3".into()]);
}

#[test]
fn structs_match() {
    fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
        size_of::<F>()
    }
    let mut facts = Vec::new();
    macro_rules! same {
        ($ours:ty, $theirs:literal: $($field:ident)*) => {
            facts.push(format!("sizeof(struct {}) == {}", $theirs, size_of::<$ours>()));
            $(
                let name = stringify!($field).trim_start_matches("r#");
                let (offset, size) = (offset_of!($ours, $field), size_of_field(|s: &$ours| &s.$field));
                facts.push(format!("offsetof(struct {}, {name}) == {offset}", $theirs));
                facts.push(format!("sizeof(((struct {} *)0)->{name}) == {size}", $theirs));
            )*
        };
    }
    same!(raw::Tensor, "ggml_tensor":
        r#type buffer ne nb op op_params flags src view_src view_offs data name extra padding);
    same!(raw::HashSet, "ggml_hash_set": size used keys);
    same!(raw::Graph, "ggml_cgraph":
        size n_nodes n_leafs nodes grads grad_accs leafs use_counts visited_hash_set order uid);
    same!(raw::TypeTraits, "ggml_type_traits":
        type_name blck_size blck_size_interleave type_size is_quantized to_float from_float_ref);
    same!(raw::Event, "ggml_backend_event": device context);
    same!(raw::DeviceCaps, "ggml_backend_dev_caps":
        r#async host_buffer buffer_from_host_ptr events mmap_support);
    same!(raw::DeviceProps, "ggml_backend_dev_props":
        name description memory_free memory_total r#type device_id caps);
    same!(raw::OptimizeParams, "ggml_backend_graph_optimize_params": add_alloc_dep user_data);
    assert_in_c(&facts);
}

#[test]
fn constants_match() {
    macro_rules! same {
        ($($prefix:literal $($name:ident)*;)*) => {
            [$($(format!("{}{} == {}", $prefix, stringify!($name), raw::$name),)*)*]
        };
    }
    assert_in_c(&same! {
        "GGML_" STATUS_SUCCESS STATUS_FAILED STATUS_ALLOC_FAILED HINT_SRC0_IS_HADAMARD;
        "GGML_" PREC_F32 PREC_BF16 PREC_F16 PREC_Q8 PREC_Q4;
        "GGML_BACKEND_" DEVICE_TYPE_GPU DEVICE_TYPE_IGPU;
        "GGML_BACKEND_BUFFER_" USAGE_WEIGHTS USAGE_COMPUTE;
        "GGML_TENSOR_" FLAG_PARAM FLAG_COMPUTE;
    });
}

#[test]
fn slots_and_the_fields_around_them_match() {
    let layout = &LAYOUTS[0];
    let mut facts = vec![format!("GGML_BACKEND_API_VERSION == {}", layout.api_version)];
    let objects: [(_, &[_], _, &[_]); 5] = [
        ("ggml_backend_reg", &["api_version"], layout.registry, &["context"]),
        ("ggml_backend_device", &[], layout.device, &["reg", "context"]),
        ("ggml_backend", &["guid"], layout.backend, &["device", "context"]),
        ("ggml_backend_buffer_type", &[], layout.buffer_type, &["device", "context"]),
        ("ggml_backend_buffer", &[], layout.buffer, &["buft", "context", "size", "usage"]),
    ];
    for (object, before, slots, after) in objects {
        let words: Vec<String> = (before.iter().map(|field: &&str| field.to_string()))
            .chain(slots.iter().map(|slot| format!("iface.{slot}")))
            .chain(after.iter().map(|field| field.to_string()))
            .collect();
        facts.push(format!("sizeof(struct {object}) == 8 * {}", words.len()));
        for (index, field) in words.iter().enumerate() {
            facts.push(format!("offsetof(struct {object}, {field}) == 8 * {index}"));
        }
    }
    assert_in_c(&facts);
}

/// A name, the argument types and the result type.
type Slot = (&'static str, &'static [&'static str], &'static str);

const INTERFACES: [(&str, &[Slot]); 5] = [
    ("ggml_backend_reg_i", RegistryInterface::SLOTS),
    ("ggml_backend_device_i", DeviceInterface::SLOTS),
    ("ggml_backend_i", BackendInterface::SLOTS),
    ("ggml_backend_buffer_type_i", BufferTypeInterface::SLOTS),
    ("ggml_backend_buffer_i", BufferInterface::SLOTS),
];

const OLLAMAS: [&str; 4] =
    ["graph_compute_with_batch_size", "graph_reserve", "buffer_size", "reset"];

fn c_type(rust: &str) -> String {
    if let Some(target) = rust.strip_prefix("*const ") {
        return format!("{} const *", c_type(target));
    }
    if let Some(target) = rust.strip_prefix("*mut ") {
        return format!("{} *", c_type(target));
    }
    match rust {
        "" | "c_void" => "void",
        "bool" => "bool",
        "u8" => "uint8_t",
        "usize" => "size_t",
        "c_char" => "char",
        "c_int" => "enum ggml_backend_dev_type",
        "Status" => "enum ggml_status",
        "Tensor" => "struct ggml_tensor",
        "Graph" => "struct ggml_cgraph",
        "Registry" => "struct ggml_backend_reg",
        "Device" => "struct ggml_backend_device",
        "DeviceProps" => "struct ggml_backend_dev_props",
        "Backend" => "struct ggml_backend",
        "Event" => "struct ggml_backend_event",
        "BufferType" => "struct ggml_backend_buffer_type",
        "Buffer" => "struct ggml_backend_buffer",
        "OptimizeParams" => "struct ggml_backend_graph_optimize_params",
        _ => panic!("no C type for {rust}"),
    }
    .to_owned()
}

#[test]
fn signatures_match() {
    let mut facts = Vec::new();
    for (table, slots) in INTERFACES {
        for (slot, arguments, result) in slots.iter().filter(|it| !OLLAMAS.contains(&it.0)) {
            let arguments: Vec<_> = arguments.iter().map(|argument| c_type(argument)).collect();
            facts.push(format!(
                "__builtin_types_compatible_p(__typeof__(((struct {table} *)0)->{slot}), {} (*)({}))",
                c_type(result),
                arguments.join(", "),
            ));
        }
    }
    assert_in_c(&facts);
}

#[test]
fn every_layout_has_a_place_for_each_of_our_functions() {
    for layout in LAYOUTS {
        let tables =
            [layout.registry, layout.device, layout.backend, layout.buffer_type, layout.buffer];
        for (order, (table, slots)) in tables.into_iter().zip(INTERFACES) {
            // A host without strided or listed copies splits them into flat ones.
            let is_optional = |slot: &str| slot.contains("_2d") || slot.ends_with("_n");
            for (slot, ..) in slots.iter().filter(|(slot, ..)| !is_optional(slot)) {
                let is_for_others = match layout.is_ollama {
                    true => *slot == "graph_compute",
                    false => OLLAMAS.contains(slot),
                };
                assert_ne!(order.contains(slot), is_for_others, "{}: {table}.{slot}", layout.name);
            }
        }
    }
}
