//! What tells one of a model's matmuls from another, and the text form of each part.

use std::fmt;
use std::str::FromStr;

use ggml_rs_core::text::{BadText, named, pair, size};
use ggml_rs_core::{Format, Tensor};
use ggml_rs_ops::common::Activation;
use ggml_rs_ops::matmul::{Affine, Gate, GateSource, Matmul};

/// A matmul, whatever its number of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Whether gate and up weights are multiplied at once.
    pub gated: bool,
    /// How experts are picked, if there are any.
    pub routing: Option<Routing>,
    /// The size of one matrix of weights.
    pub matrix: Matrix,
    /// The format of the weights.
    pub format: Format,
}

/// The kinds of matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatmulOp {
    /// Gate and up matmuls with their GLU.
    pub gated: bool,
    /// MUL_MAT_ID in place of MUL_MAT.
    pub routed: bool,
}

/// `KxN`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Matrix {
    /// The length of a row, K.
    pub depth: usize,
    /// The rows, N.
    pub rows: usize,
}

/// `USED/EXPERTS`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Routing {
    /// The experts that each token goes to.
    pub used: usize,
    /// The experts that there are.
    pub experts: usize,
}

/// A range of token counts: `5-8`, `1`, or `512-` for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tokens {
    /// The fewest.
    pub first: usize,
    /// The most.
    pub last: usize,
}

impl Key {
    /// Puts the parts together.
    ///
    /// # Errors
    /// If they contradict each other.
    pub fn new(
        op: MatmulOp,
        format: Format,
        matrix: Matrix,
        routing: Option<Routing>,
    ) -> Result<Self, BadText> {
        let (depth, block) = (matrix.depth, format.block_elements() as usize);
        // No card has the memory for more, and sizes in bytes then fit 64 bits.
        let elements = (depth * matrix.rows).saturating_mul(routing.map_or(1, |r| r.experts));
        Err(BadText(match routing {
            _ if depth % block != 0 => {
                format!("K is {depth}, but {format} needs a multiple of {block}")
            }
            _ if elements > 1 << 48 => format!("{matrix} is too large"),
            None if op.routed => format!("{op} needs experts, such as 8/128"),
            Some(_) if !op.routed => format!("{op} has no experts"),
            _ => return Ok(Self { gated: op.gated, routing, matrix, format }),
        }))
    }

    /// The key of `op`, and its tokens in each plane.
    pub fn of(op: &Matmul) -> (Self, usize) {
        let [depth, rows, experts, _] = op.weights.shape.map(|size| size as usize);
        let [_, lines, planes, _] = op.output.shape.map(|size| size as usize);
        let routing = op.routes.map(|_| Routing { used: lines, experts });
        let key = Self {
            gated: op.gate_matmul().is_some(),
            routing,
            matrix: Matrix { depth, rows },
            format: op.weights.format,
        };
        (key, if routing.is_some() { planes } else { lines })
    }

    /// Its kind.
    pub fn op(&self) -> MatmulOp {
        MatmulOp { gated: self.gated, routed: self.routing.is_some() }
    }

    /// The matmul as a model has it, with no addresses.
    pub fn at(&self, tokens: usize) -> Matmul {
        let tensor = |format, [a, b, c]: [usize; 3]| {
            Tensor::packed(format, [a, b, c, 1].map(|size| size as u64), 0)
        };
        let Matrix { depth, rows } = self.matrix;
        let (experts, input, output) = match self.routing {
            Some(Routing { used, experts }) => (experts, [depth, 1, tokens], [rows, used, tokens]),
            None => (1, [depth, tokens, 1], [rows, tokens, 1]),
        };
        let weights = tensor(self.format, [depth, rows, experts]);
        let source = GateSource::Matmul(weights, Affine::default());
        Matmul {
            routes: self.routing.map(|routing| tensor(Format::I32, [routing.used, tokens, 1])),
            gate: self.gated.then_some(Gate { source, activation: Activation::SwiGlu }),
            constant_weights: true,
            ..Matmul::new(weights, tensor(Format::F32, input), tensor(Format::F32, output))
        }
    }
}

impl MatmulOp {
    fn name(self) -> &'static str {
        match (self.gated, self.routed) {
            (false, false) => "mul_mat",
            (true, false) => "swiglu",
            (false, true) => "mul_mat_id",
            (true, true) => "swiglu_id",
        }
    }
}

impl fmt::Display for MatmulOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for MatmulOp {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        let all = [false, true].map(|routed| [false, true].map(|gated| Self { gated, routed }));
        named(text, all.as_flattened().iter().map(|&op| (op.name(), op)))
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.depth, self.rows)
    }
}

impl FromStr for Matrix {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        pair(text, 'x', "a shape such as 4096x512").map(|(depth, rows)| Self { depth, rows })
    }
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.used, self.experts)
    }
}

impl FromStr for Routing {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        match pair(text, '/', "a share of experts such as 8/128")? {
            (used, experts) if used <= experts => Ok(Self { used, experts }),
            (used, experts) => Err(BadText(format!("{used} of {experts} experts cannot be used"))),
        }
    }
}

impl Tokens {
    /// The `last` of a range with no end.
    pub const NO_LIMIT: usize = i32::MAX as usize;

    /// Whether `tokens` is in the range.
    pub fn contains(&self, tokens: usize) -> bool {
        (self.first..=self.last).contains(&tokens)
    }

    /// Whether a count is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

impl fmt::Display for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { first, last } if first == last => write!(f, "{first}"),
            Self { first, last: Self::NO_LIMIT } => write!(f, "{first}-"),
            Self { first, last } => write!(f, "{first}-{last}"),
        }
    }
}

impl FromStr for Tokens {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        let (first, last) = match text.trim().split_once('-') {
            Some((first, "")) => (size(first)?, Self::NO_LIMIT),
            Some((first, last)) => (size(first)?, size(last)?),
            None => (size(text)?, size(text)?),
        };
        if first > last {
            return Err(BadText(format!("the range {first}-{last} is empty")));
        }
        Ok(Self { first, last })
    }
}
