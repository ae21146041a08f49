//! A kernel's one parameter, with any tensor maps in front.

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use ggml_rs_kernels_common::{Error, Launch, RowMap};

use crate::driver::call;

/// The bytes of `Mapped` in `row_copies.h`, or of the arguments alone. A context must be bound.
pub(crate) fn parameter(launch: &Launch) -> Result<Vec<u8>, Error> {
    let length = launch.maps.len() * size_of::<CUtensorMap>() + launch.arguments.len();
    // The driver reads the padding that a map's alignment adds to the struct.
    let length = length.next_multiple_of(align_of::<CUtensorMap>());
    let mut bytes = Vec::with_capacity(length);
    for map in &launch.maps {
        let words = map.as_ref().map_or(Ok([0; 16]), encode)?;
        bytes.extend(words.map(u64::to_ne_bytes).as_flattened());
    }
    bytes.extend(&launch.arguments);
    bytes.resize(length, 0);
    Ok(bytes)
}

/// A tile is at most 256 elements wide, so an element is two bytes.
fn encode(map: &RowMap) -> Result<[u64; 16], Error> {
    let [row_bytes, rows, matrices] = map.shape;
    let promotion = if map.has_wide_fetches {
        CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B
    } else {
        CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B
    };
    let mut encoded = CUtensorMap { opaque: [0; 16] };
    // SAFETY: each array has the length that a rank of 3 asks for, and outlives the call.
    unsafe {
        call!(cuTensorMapEncodeTiled(
            &mut encoded,
            CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            3,
            map.address as _,
            [row_bytes / 2, rows, matrices].as_ptr(),
            map.strides.as_ptr(),
            [map.part_bytes / 2, 8, 1].as_ptr(),
            [1; 3].as_ptr(),
            CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            promotion,
            CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))
    }?;
    Ok(encoded.opaque)
}
