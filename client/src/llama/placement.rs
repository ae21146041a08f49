//! How much of a model is on the card.

use std::ffi::{CString, c_char};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::api::Handle;

/// llama.cpp's `-ngl` and `-ncmoe`. The default puts all of a model on the card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The last layers, which are on the card. `None`, like a negative number, is for all.
    pub gpu_layers: Option<i32>,
    /// The first layers, whose experts stay in the host's memory.
    pub cpu_moe_layers: u32,
}

/// `llama_model_tensor_buft_override`.
#[repr(C)]
pub(super) struct Override {
    pub pattern: *const c_char,
    pub buffer_type: Handle,
}

impl Placement {
    /// Those that leave ever more of a model of `layers` off the card: first its experts, as
    /// llama.cpp's `--fit` does, and then whole layers.
    pub fn smaller(self, layers: u32, has_experts: bool) -> Vec<Self> {
        let quarters = |count: u32| (layers * count).div_ceil(4);
        let mut list = Vec::<Self>::new();
        let mut last = self;
        for cpu_moe_layers in (1..=4).map(quarters).filter(|_| has_experts) {
            if cpu_moe_layers > last.cpu_moe_layers {
                last.cpu_moe_layers = cpu_moe_layers;
                list.push(last);
            }
        }
        for gpu_layers in (1..=3).rev().map(|count| quarters(count).cast_signed()) {
            if gpu_layers > 0 && last.gpu_layers.is_none_or(|it| it < 0 || it > gpu_layers) {
                last.gpu_layers = Some(gpu_layers);
                list.push(last);
            }
        }
        list
    }

    /// What the names of the experts that stay in the host's memory match.
    pub(super) fn host_experts(self) -> Option<CString> {
        let layers = Vec::from_iter((0..self.cpu_moe_layers).map(|it| it.to_string())).join("|");
        let pattern = format!(r"^blk\.({layers})\.ffn_\w+exps");
        CString::new(pattern).ok().filter(|_| self.cpu_moe_layers > 0)
    }
}

/// As llama.cpp's options, each after a space.
impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gpu_layers.iter().try_for_each(|count| write!(f, " -ngl {count}"))?;
        if self.cpu_moe_layers > 0 { write!(f, " -ncmoe {}", self.cpu_moe_layers) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn smaller(gpu_layers: Option<i32>, cpu_moe_layers: u32, has_experts: bool) -> String {
        let list = Placement { gpu_layers, cpu_moe_layers }.smaller(48, has_experts);
        Vec::from_iter(list.iter().map(Placement::to_string)).join(",")
    }

    #[test]
    fn experts_leave_the_card_before_layers_do() {
        assert_eq!(smaller(None, 0, false), " -ngl 36, -ngl 24, -ngl 12");
        assert_eq!(
            smaller(Some(20), 30, true),
            " -ngl 20 -ncmoe 36, -ngl 20 -ncmoe 48, -ngl 12 -ncmoe 48"
        );
        assert!(smaller(Some(-1), 0, true).starts_with(" -ngl -1 -ncmoe 12,"));
        assert_eq!(Placement::default().smaller(0, true), []);
    }
}
