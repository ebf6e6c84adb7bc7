"""Finds arguments for any overload of an operator, from torch's own samples."""

import collections
import contextlib
import itertools
import re
from functools import partial

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
SAMPLES_OF_EACH = 6
DEFAULT = object()
ONLY_ON_CUDA = re.compile(
    r"_scaled_grouped_mm|.*mm\.dtype.*|.*(cudnn|efficient).*|.*flash_attention(_backward)?(\..*)?"
)
ELSEWHERE = {"cpu": ONLY_ON_CUDA, "cuda": re.compile(r".*_for_cpu.*")}
ACTIVATIONS = "elu gelu hardswish hardtanh leaky_relu relu sigmoid silu tanh"


def stem(name):
    return name.removeprefix("aten::").removeprefix("_foreach_").removesuffix("_")


class Samples(TorchDispatchMode):
    """For each operator's stem, the arguments of real calls, by name."""

    def __init__(self, stems, device):
        super().__init__()
        self.device, self.calls = device, collections.defaultdict(list)
        for info in op_db:
            if not {stem(str(info.aten_name)), info.name.rpartition(".")[2]} & stems:
                continue
            dtypes = [torch.float32, torch.bfloat16, torch.complex64]
            for dtype in [each for each in dtypes if info.supports_dtype(each, device)][:1]:
                samples = list(itertools.islice(info.sample_inputs(device, dtype), 60))
                for sample in samples[:: max(1, len(samples) // SAMPLES_OF_EACH)]:
                    self.record(info.op, sample.input, *sample.args, **sample.kwargs)
        self.add_those_without_samples()
        self.add_training()

    def record(self, function, *arguments, **keywords):
        # Without autograd, an operator that is made of others arrives whole.
        with torch.inference_mode(), self, contextlib.suppress(RuntimeError):
            function(*arguments, **keywords)

    def __torch_dispatch__(self, overload, types, arguments=(), keywords=None):
        self.add(overload, *arguments, **keywords or {})
        return overload(*arguments, **keywords or {})

    def add(self, overload, *arguments, **keywords):
        names = [argument.name for argument in overload._schema.arguments]
        call = dict(zip(names, arguments, strict=False)) | keywords
        self.calls[stem(overload._schema.name)].append(call)

    def new(self, *shape, dtype=None):
        return torch.rand(shape, device=self.device).add(0.5).to(dtype)

    def add_those_without_samples(self):
        new, ones, zeros = self.new, [1, 1], [0, 0]
        images, filters = new(2, 4, 6, 6), new(4, 4, 1, 1)
        layout = ones, zeros, ones, False, zeros, 1
        masks = [True] * 3
        self.add(aten.convolution.default, images, filters, new(4), *layout)
        self.add(aten._conj.default, new(4, 4, dtype=torch.complex64))
        self.add(aten.contiguous.default, new(4, 4).T)
        self.add(
            aten.convolution_backward.default, images + 1, images, filters, [4], *layout, masks
        )
        norm = new(4, 8), new(4, 8), [8], new(4, 1), new(4, 1), new(8), new(8), masks
        self.add(aten.native_layer_norm_backward.default, *norm)
        tokens, weights = new(2, 4, 8), (new(24, 8), new(24), new(8, 8), new(8))
        self.add(aten._native_multi_head_attention.default, tokens, tokens, tokens, 8, 2, *weights)
        rest = *(new(8) for _ in range(4)), new(16, 8), new(16), new(8, 16), new(8)
        layer = aten._transformer_encoder_layer_fwd.default
        self.add(layer, tokens, 8, 2, *weights, False, False, 1e-5, *rest)
        ends = torch.tensor([16, 32], dtype=torch.int32, device=self.device)
        half, byte = torch.bfloat16, torch.float8_e4m3fn
        self.add(
            aten._grouped_mm.default, new(32, 32, dtype=half), new(2, 32, 32, dtype=half).mT, ends
        )
        rows, stack = new(32, 32, dtype=byte), new(2, 32, 32, dtype=byte).mT
        self.add(aten._scaled_mm.default, rows, stack[0], new(), new(), out_dtype=half)
        self.add(
            aten._scaled_grouped_mm.default, rows, stack, new(32), new(2, 32), ends, out_dtype=half
        )
        self.add(aten.index.Tensor, new(4, 4), [torch.tensor([0, 2], device=self.device)])
        self.add(aten._reshape_alias.default, new(4, 4), [16], [1])
        self.add(aten.view.dtype, new(4, 4), torch.int32)
        self.add(aten.imag.default, new(4, 4, dtype=torch.complex64))
        self.add(aten.item.default, new())
        for product, shapes in {"mm": [(4, 4)] * 2, "bmm": [(2, 4, 4)] * 2}.items():
            self.add(getattr(aten, product).default, *(new(*each, dtype=half) for each in shapes))
            adding = {"mm": aten.addmm, "bmm": aten.baddbmm}[product].default
            self.add(adding, *(new(*shapes[0], dtype=half) for _ in range(3)))

    def add_training(self):
        """What autograd and composite operators call."""
        new, half = self.new, torch.float16 if self.device == "cuda" else torch.float32
        images, channels = new(2, 4, 6, 6).requires_grad_(), new(4).requires_grad_()
        heads = new(2, 2, 16, 64, dtype=half).requires_grad_()
        attend = functional.scaled_dot_product_attention
        passes = [
            *(partial(getattr(functional, name), images) for name in ACTIVATIONS.split()),
            partial(functional.adaptive_avg_pool2d, images, 4),
            partial(functional.avg_pool2d, images, 2),
            partial(functional.max_pool2d, images, 2),
            partial(functional.softmax, images, 1),
            partial(functional.log_softmax, images, 1),
            partial(functional.group_norm, images, 2, channels, channels),
            partial(functional.layer_norm, images, [6]),
            partial(functional.batch_norm, images, new(4), new(4), channels, channels, True),
            partial(functional.nll_loss, images[:, :, 0, 0], new(2, dtype=torch.long)),
            partial(functional.pad, images, [1] * 4, "reflect"),
            partial(functional.interpolate, images, 8),
            partial(functional.interpolate, images, 8, mode="bilinear"),
            lambda: torch.native_dropout(images, 0.5, True)[0],
            lambda: torch.native_batch_norm(
                images, channels, channels, new(4), new(4), True, 0.1, 1
            )[0],
            lambda: torch._fused_rms_norm(images, [6], new(6), 1e-5)[0],
        ]
        backends = [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION]
        if self.device == "cuda":
            backends += [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
        passes += [partial(sdpa_kernel(each)(attend), heads, heads, heads) for each in backends]
        self.passes = [lambda each=each: each().sum().backward() for each in passes]
        with self:
            for each in self.passes:
                each()
        self.add(aten._fused_rms_norm.default, new(4, 6), [6], new(6), 1e-5)
        self.add(aten.clamp.default, new(4, 4), 0.7, 1.2)
        self.add(aten.bernoulli_.float, new(4, 4), 0.5)
        self.add(aten.bernoulli_.Tensor, new(4, 4), new(4, 4) / 2)

    def candidates(self, schema):
        """Arguments to try. A GPU gets none that the CPU refuses, as its own refusal is fatal."""
        overload = getattr(getattr(aten, schema.name[6:]), schema.overload_name or "default")
        for candidate in self.guesses(schema):
            arguments = {name: value for name, value in candidate.items() if value is not DEFAULT}
            if "bernoulli" in schema.name:  # The CPU does not check that these are chances.
                arguments = tree_map_only(torch.Tensor, torch.frac, arguments)
            try:
                if self.device != "cpu":
                    overload(**tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments))
            except NotImplementedError:
                pass
            except (RuntimeError, TypeError, IndexError, ValueError):
                if not ONLY_ON_CUDA.fullmatch(overload.name()[6:]):
                    continue
            yield overload, arguments

    def guesses(self, schema):
        """What a sample lacks is made up from the schema."""
        made_up = [] if "attention" in schema.name or "batch_norm" in schema.name else [{}]
        for call in [*self.calls[stem(schema.name)], *made_up]:
            call = tree_map_only(torch.Tensor, self.copy, call)
            first = next((each for each in call.values() if torch.is_tensor(each)), self.new(4, 4))
            arguments = {each.name: self.value(each, call, first) for each in schema.arguments}
            outs = [each.name for each in schema.arguments if each.is_out]
            # Batch norm does not resize its outputs.
            if "batch_norm" not in schema.name:
                yield arguments
            if call and (len(outs) > 1 or "batch_norm" in schema.name):
                with contextlib.suppress(RuntimeError):
                    results = getattr(aten, schema.name[6:])(
                        **{k: call[k] for k in call if k not in outs}
                    )
                    yield arguments | dict(zip(outs, results, strict=False))

    def copy(self, tensor):
        with torch.inference_mode(False):
            return tensor.detach().clone()  # It keeps the strides.

    def value(self, argument, call, first):
        kind = str(argument.real_type).replace("SymInt", "int")
        if argument.is_out:
            like = call.get("self", first) if torch.is_tensor(call.get("self")) else first
            return (
                [like.clone()] if "List" in kind else like.new_empty(0, dtype=call.get("out_dtype"))
            )
        given = call.get(argument.name)
        if given is not None:
            if kind == "List[Tensor]" and torch.is_tensor(given):
                return [given]
            if torch.is_tensor(given) == ("Tensor" in kind and "List" not in kind):
                return [given] if "List" in kind and not isinstance(given, list | tuple) else given
        if argument.name in call and given is None and ("Optional" in kind or kind == "Tensor"):
            return None
        made_up = {
            "Tensor": lambda: (
                self.new(*first.shape) if argument.name != "scalars" else torch.ones(1)
            ),
            "List[Tensor]": lambda: [self.new(*first.shape)],
            "number": lambda: 2,
            "List[number]": lambda: [2],
            "int": lambda: 0 if "dim" in argument.name else 1,
            "List[int]": lambda: [0] if "dim" in argument.name else list(first.shape),
            "float": lambda: 0.5,
            "bool": lambda: False,
            "str": lambda: "same",
            "ScalarType": lambda: torch.float32,
            "Device": lambda: torch.device(self.device),
        }
        if argument.has_default_value():
            return DEFAULT
        return made_up[kind]() if kind in made_up else None


def calls_from_cpp(device):
    """Each reaches operators that Python has no binding for. It comes with the tensors to watch."""
    images = torch.randn(2, 4, 6, 6, device=device, requires_grad=True)
    filters = torch.randn(4, 4, 1, 1, device=device, requires_grad=True)
    scale = torch.randn(6, device=device, requires_grad=True)
    output = torch.layer_norm(torch.conv2d(images, filters), [6], scale)
    gradient, plain = torch.randn_like(output), images.detach()
    watched = [images, filters, scale, output, gradient, output.grad_fn._saved_input]
    yield lambda: output.backward(gradient), watched
    yield lambda: (plain[...], plain[1:], plain.double(), plain[0].mT.reshape(1, 4, 6, 6)), [plain]
    yield lambda: (plain @ plain, torch.tensor([1.0])), [plain]
