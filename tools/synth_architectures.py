"""The metadata and tensors of today's architectures, with the mixes that llama-quantize picks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf import LlamaFileType
from synth_writer import CONTEXT, QUIET, Format, Writer, add_tokenizer

BASE = Format.Q4_K
# The formats of a layer's Q, K, V, output, gate, up and down, from its index and the layer count.
Mix = Callable[[int, int], Sequence[Format]]


@dataclass(frozen=True)
class Request:
    """The file to write, and any counts that replace the real model's."""

    name: str
    file_type: LlamaFileType
    path: Path
    layers: int | None
    experts: int | None
    vocabulary: int | None
    has_tokenizer: bool


@dataclass(frozen=True)
class Trunk:
    """What every architecture has."""

    architecture: str
    layers: int
    width: int
    vocabulary: int
    heads: int
    kv_heads: int | list[int]
    key_size: int
    value_size: int | None = None
    embeddings: Format = BASE
    # None where the output is tied to the embeddings.
    output: Format | None = Format.Q6_K
    rope_base: float = 1e6
    epsilon: float = 1e-6

    def start(self, request: Request) -> Writer:
        out = Writer(request.path, self.architecture)
        vocabulary = request.vocabulary or self.vocabulary
        out.file.add_name(request.name)
        add_tokenizer(out.file, vocabulary if request.has_tokenizer else None)
        out.file.add_file_type(request.file_type)
        out.metadata(
            {
                "block_count": self.layers,
                "context_length": CONTEXT,
                "embedding_length": self.width,
                "vocab_size": vocabulary,
                "rope.freq_base": self.rope_base,
                "attention.head_count": self.heads,
                "attention.head_count_kv": self.kv_heads,
                "attention.key_length": self.key_size,
                "attention.value_length": self.value_size or self.key_size,
                "attention.layer_norm_rms_epsilon": self.epsilon,
            }
        )
        gain = 1 if self.output is None else self.width**0.5
        out.matrix("token_embd", self.embeddings, vocabulary, self.width, gain=gain)
        out.norm("output_norm", self.width)
        if self.output is not None:
            out.matrix("output", self.output, vocabulary, self.width)
        return out


@dataclass(frozen=True)
class Layer:
    """Adds the tensors of one layer."""

    out: Writer
    index: int
    width: int

    def matrix(self, name: str, kind: Format, *shape: int, gain: float = 1) -> None:
        self.out.matrix(f"blk.{self.index}.{name}", kind, *shape, gain=gain)

    def normal(self, name: str, *shape: int, mean: float = 0, std: float = 0.02) -> None:
        self.out.normal(f"blk.{self.index}.{name}", *shape, mean=mean, std=std)

    def norms(self, *names: str, size: int | None = None, mean: float = 1) -> None:
        for name in names:
            self.out.norm(f"blk.{self.index}.{name}_norm", size or self.width, mean=mean)

    def projections(self, queries: int, keys: int, q: Format, k: Format, v: Format | None) -> None:
        self.matrix("attn_q", q, queries, self.width)
        self.matrix("attn_k", k, keys, self.width)
        if v is not None:
            self.matrix("attn_v", v, keys, self.width)

    def into_residual(self, name: str, kind: Format, inputs: int, *experts: int) -> None:
        self.matrix(name, kind, *experts, self.width, inputs, gain=QUIET)

    def feed_forward(
        self, suffix: str, hidden: int, gate: Format | None, up: Format, down: Format, *experts: int
    ) -> None:
        if gate is not None:
            self.matrix(f"ffn_gate{suffix}", gate, *experts, hidden, self.width)
        self.matrix(f"ffn_up{suffix}", up, *experts, hidden, self.width)
        self.into_residual(f"ffn_down{suffix}", down, hidden, *experts)

    def router(self, experts: int, biased: bool = False) -> None:
        self.normal("ffn_gate_inp.weight", experts, self.width, std=self.width**-0.5)
        if biased:
            self.normal("exp_probs_b.bias", experts, std=0.005)


def finer(index: int, layers: int) -> Format:
    """Q4_K_M's format for V and the down projection."""
    eighth = layers // 8
    more_bits = index < eighth or index >= 7 * layers // 8 or (index - eighth) % 3 == 2
    return Format.Q6_K if more_bits else BASE


def dynamic_iq3(index: int, layers: int) -> Sequence[Format]:
    """A mix in the manner of a dynamic quant, and no copy of one."""
    inner = [
        "IQ2_S IQ2_S Q4_K IQ3_S IQ3_XXS IQ3_XXS IQ3_S",
        "IQ3_XXS IQ3_XXS IQ4_XS IQ3_XXS IQ2_S IQ3_XXS IQ3_XXS",
        "IQ2_S IQ3_XXS Q4_K Q3_K IQ3_XXS IQ3_S Q3_K",
        "IQ3_XXS IQ3_S IQ3_S IQ3_S IQ2_S IQ2_S IQ3_XXS",
        "IQ2_S IQ2_S Q4_K IQ3_S IQ3_S IQ3_S IQ4_XS",
    ]
    outer = "IQ3_S IQ4_XS Q4_K IQ4_XS IQ4_XS IQ4_XS Q4_K"
    is_inner = layers // 16 <= index < layers - layers // 16
    names = inner[index % 5] if is_inner else outer
    return [Format.__members__[name] for name in names.split()]


def qwen3(
    request: Request,
    *,
    layers: int,
    width: int,
    hidden: int,
    heads: int,
    embeddings: Format,
    output: Format | None,
    mix: Mix,
) -> Writer:
    layers = request.layers or layers
    trunk = Trunk("qwen3", layers, width, 151936, heads, 8, 128, None, embeddings, output)
    out = trunk.start(request)
    out.metadata({"feed_forward_length": hidden})
    for index in range(layers):
        layer = Layer(out, index, width)
        q, k, v, attended, gate, up, down = mix(index, layers)
        layer.norms("attn", "ffn")
        layer.norms("attn_q", "attn_k", size=128)
        layer.projections(heads * 128, 1024, q, k, v)
        layer.into_residual("attn_output", attended, heads * 128)
        layer.feed_forward("", hidden, gate, up, down)
    return out


def gated_delta_net(layer: Layer, fine: Format, heads: int) -> None:
    """Every size has 16 heads of keys."""
    inner = 128 * heads
    layer.matrix("attn_qkv", fine, 4096 + inner, layer.width)
    layer.matrix("attn_gate", BASE, inner, layer.width)
    layer.matrix("ssm_alpha", BASE, heads, layer.width)
    layer.matrix("ssm_beta", BASE, heads, layer.width)
    layer.normal("ssm_conv1d.weight", 4096 + inner, 4, std=0.5)
    layer.normal("ssm_dt.bias", heads, mean=-3, std=1)
    layer.normal("ssm_a", heads, mean=-1, std=0.1)
    layer.norms("ssm", size=128)
    layer.into_residual("ssm_out", BASE, inner)


def qwen35(
    request: Request,
    *,
    layers: int,
    width: int,
    heads: int,
    kv_heads: int,
    delta_heads: int,
    hidden: int,
    experts: int = 0,
    output: Format | None = Format.Q6_K,
) -> Writer:
    """Three layers of Gated DeltaNet to one of gated attention."""
    layers, experts = request.layers or layers, experts and (request.experts or experts)
    architecture = "qwen35moe" if experts else "qwen35"
    embeddings = Format.Q6_K if output is None else BASE
    trunk = Trunk(
        architecture, layers, width, 248320, heads, kv_heads, 256, None, embeddings, output, 1e7
    )
    out = trunk.start(request)
    out.metadata(
        {
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": 4,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 16,
            "ssm.time_step_rank": delta_heads,
            "ssm.inner_size": 128 * delta_heads,
        }
    )
    if experts:
        out.metadata(
            {
                "expert_count": experts,
                "expert_used_count": min(8, experts),
                "expert_feed_forward_length": hidden,
                "expert_shared_feed_forward_length": hidden,
            }
        )
    else:
        out.metadata({"feed_forward_length": hidden})
    for index in range(layers):
        layer, fine = Layer(out, index, width), finer(index, layers)
        layer.norms("attn", "post_attention")
        if index % 4 == 3:
            # Each query comes with its gate.
            layer.projections(2 * heads * 256, kv_heads * 256, BASE, BASE, fine)
            layer.into_residual("attn_output", BASE, heads * 256)
            layer.norms("attn_q", "attn_k", size=256)
        else:
            gated_delta_net(layer, fine, delta_heads)
        if experts:
            layer.router(experts)
            layer.normal("ffn_gate_inp_shexp.weight", width)
            layer.feed_forward("_exps", hidden, BASE, BASE, fine, experts)
        layer.feed_forward("_shexp" if experts else "", hidden, BASE, BASE, fine)
    return out


def gpt_oss(request: Request) -> Writer:
    layers, experts, width = request.layers or 24, request.experts or 32, 2880
    q8, mxfp4 = Format.Q8_0, Format.MXFP4
    trunk = Trunk("gpt-oss", layers, width, 201088, 64, 8, 64, None, q8, q8, 150000.0, 1e-5)
    out = trunk.start(request)
    out.metadata(
        {
            "feed_forward_length": width,
            "expert_feed_forward_length": width,
            "expert_count": experts,
            "expert_used_count": min(4, experts),
            "attention.sliding_window": 128,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
        }
    )
    biases = {"attn_q": 4096, "attn_k": 512, "attn_v": 512, "attn_output": width}
    for index in range(layers):
        layer = Layer(out, index, width)
        layer.norms("attn", "post_attention")
        layer.normal("attn_sinks.weight", 64, std=1)
        layer.projections(4096, 512, q8, q8, q8)
        layer.into_residual("attn_output", q8, 4096)
        layer.router(experts)
        layer.feed_forward("_exps", width, mxfp4, mxfp4, mxfp4, experts)
        for name, size in {**biases, "ffn_gate_inp": experts}.items():
            layer.normal(f"{name}.bias", size)
        for name in ("gate", "up", "down"):
            layer.normal(f"ffn_{name}_exps.bias", experts, width)
    return out


def gemma(
    request: Request, *, version: int, layers: int, width: int, heads: int, global_kv_heads: int
) -> Writer:
    """Five sliding layers to one global. Gemma 4's have heads of 512, whose V is their K."""
    layers, hidden, four = request.layers or layers, 4 * width, version == 4
    sliding = [index % 6 != 5 for index in range(layers)]
    kv_heads = [heads // 2 if slides else global_kv_heads for slides in sliding]
    out = Trunk(
        f"gemma{version}",
        layers,
        width,
        vocabulary=262144,
        heads=heads,
        kv_heads=kv_heads if four else global_kv_heads,
        key_size=512 if four else 256,
        embeddings=Format.Q6_K,
        output=None,
    ).start(request)
    out.metadata({"feed_forward_length": hidden, "attention.sliding_window": 1024})
    if four:
        out.metadata(
            {
                "attention.sliding_window_pattern": sliding,
                "attention.shared_kv_layers": 0,
                "embedding_length_per_layer_input": 0,
                "attention.key_length_swa": 256,
                "attention.value_length_swa": 256,
                "rope.dimension_count": 512,
                "rope.dimension_count_swa": 256,
                "rope.freq_base_swa": 1e4,
                "final_logit_softcapping": 30.0,
            }
        )
        if not all(sliding):
            out.constants("rope_freqs.weight", [1.0] * 64 + [1e30] * 192)
    else:
        out.metadata({"rope.scaling.type": "linear", "rope.scaling.factor": 8.0})
    for index in range(layers):
        layer, fine = Layer(out, index, width), finer(index, layers)
        wide = four and not sliding[index]
        head = 512 if wide else 256
        layer.norms("attn", "ffn")
        layer.norms("post_attention", "post_ffw", mean=QUIET)
        layer.norms("attn_q", size=head)
        layer.norms("attn_k", size=head, mean=head**-0.5 if four else 1)
        layer.projections(heads * head, kv_heads[index] * head, BASE, BASE, None if wide else fine)
        layer.into_residual("attn_output", BASE, heads * head)
        layer.feed_forward("", hidden, BASE, BASE, fine)
        if four:
            layer.normal("layer_output_scale.weight", 1, mean=1)
    return out


def latent(
    request: Request,
    *,
    layers: int,
    width: int,
    vocabulary: int,
    heads: int,
    head_size: int,
    query_rank: int,
    dense_hidden: int,
    hidden: int,
) -> Writer:
    """Latent attention, with one dense layer before those with experts.

    llama.cpp knows a model with no `query_rank` by its count of layers, which must then stay.
    """
    layers, experts = request.layers or layers, request.experts or 64
    trunk = Trunk("deepseek2", layers, width, vocabulary, heads, 1, 576, 512, epsilon=1e-5)
    out = trunk.start(request)
    out.metadata(
        {
            "feed_forward_length": dense_hidden,
            "leading_dense_block_count": 1,
            "attention.q_lora_rank": query_rank,
            "attention.kv_lora_rank": 512,
            "attention.key_length_mla": head_size,
            "attention.value_length_mla": head_size,
            "rope.dimension_count": 64,
            "expert_count": experts,
            "expert_used_count": min(4, experts),
            "expert_feed_forward_length": hidden,
            "expert_shared_count": 1,
            "expert_gating_func": 2,
            "expert_group_count": 1,
            "expert_group_used_count": 1,
            "expert_weights_scale": 1.8,
            "expert_weights_norm": True,
        }
    )
    for index in range(layers):
        layer, kinds = Layer(out, index, width), (BASE, BASE, finer(index, layers))
        layer.norms("attn", "ffn")
        if query_rank:
            layer.norms("attn_q_a", size=query_rank)
            layer.matrix("attn_q_a", BASE, query_rank, width)
            layer.matrix("attn_q_b", BASE, heads * head_size, query_rank)
        else:
            layer.matrix("attn_q", BASE, heads * head_size, width)
        layer.norms("attn_kv_a", size=512)
        layer.matrix("attn_kv_a_mqa", BASE, 576, width)
        layer.matrix("attn_k_b", BASE, heads, 512, head_size - 64)
        layer.matrix("attn_v_b", BASE, heads, head_size, 512)
        layer.into_residual("attn_output", BASE, heads * head_size)
        if index == 0:
            layer.feed_forward("", dense_hidden, *kinds)
        else:
            layer.router(experts, biased=True)
            layer.feed_forward("_exps", hidden, *kinds, experts)
            layer.feed_forward("_shexp", hidden, *kinds)
    return out


def mamba2(layer: Layer, heads: int, inner: int) -> None:
    convolved = inner + 2048
    layer.matrix("ssm_in", BASE, inner + convolved + heads, layer.width)
    layer.into_residual("ssm_out", BASE, inner)
    layer.normal("ssm_conv1d.weight", convolved, 4, std=0.5)
    layer.normal("ssm_conv1d.bias", convolved)
    layer.normal("ssm_norm.weight", 8, inner // 8, mean=1)
    layer.normal("ssm_dt.bias", heads, mean=-3, std=1)
    layer.normal("ssm_a", heads, 1, mean=-1, std=0.1)
    layer.normal("ssm_d", heads, 1, mean=1)


def nemotron(
    request: Request,
    *,
    pattern: str,
    width: int,
    heads: int,
    kv_heads: int,
    hidden: int,
    ssm_heads: int,
    inner: int,
    experts: int = 0,
) -> Writer:
    """In `pattern`, M is a Mamba 2 layer, * attention, - a feed-forward and E one of experts."""
    pattern, experts = pattern[: request.layers], experts and (request.experts or experts)
    out = Trunk(
        "nemotron_h_moe" if experts else "nemotron_h",
        len(pattern),
        width,
        vocabulary=131072,
        heads=heads,
        kv_heads=[kv_heads if kind == "*" else 0 for kind in pattern],
        key_size=128,
        rope_base=1e4,
        epsilon=1e-5,
    ).start(request)
    out.metadata(
        {
            "feed_forward_length": [hidden if kind in "-E" else 0 for kind in pattern],
            "attention.layer_norm_epsilon": 1e-5,
            "rope.scaling.finetuned": False,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 8,
            "ssm.inner_size": inner,
            "ssm.time_step_rank": ssm_heads,
        }
    )
    if experts:
        out.metadata(
            {
                "expert_count": experts,
                "expert_used_count": min(6, experts),
                "expert_feed_forward_length": hidden,
                "expert_shared_count": 1,
                "expert_shared_feed_forward_length": 2 * hidden,
                "expert_group_count": 1,
                "expert_group_used_count": 1,
                "expert_weights_norm": True,
                "expert_weights_scale": 2.5,
            }
        )
    for index, kind in enumerate(pattern):
        layer, kinds = Layer(out, index, width), (None, BASE, finer(index, len(pattern)))
        layer.norms("attn")
        if kind == "M":
            mamba2(layer, ssm_heads, inner)
        elif kind == "*":
            fine = finer(pattern[:index].count("*"), pattern.count("*"))
            layer.projections(heads * 128, kv_heads * 128, BASE, BASE, fine)
            layer.into_residual("attn_output", BASE, heads * 128)
        elif kind == "-":
            layer.feed_forward("", hidden, *kinds)
        else:
            layer.router(experts, biased=True)
            layer.feed_forward("_exps", hidden, *kinds, experts)
            layer.feed_forward("_shexp", 2 * hidden, *kinds)
    return out
