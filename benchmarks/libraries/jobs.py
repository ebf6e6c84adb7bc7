"""Each job loads its models as users do, and returns its step."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, T5EncoderModel, TorchAoConfig

from benchmarks.libraries.runs import ACCELERATE, GROUP_OFFLOADING, Plan
from benchmarks.offloading.jobs import integers

VOCABULARY, LENGTH, NEW_TOKENS = 32000, 2048, 16


@dataclasses.dataclass
class Job:
    model: Any
    step: Callable[[], torch.Tensor]


def _load(plan: Plan, name: str = "llama_3b", **options: Any) -> Any:
    options.setdefault("device_map", "cuda")
    if plan.way == ACCELERATE:
        options.update(device_map="auto", max_memory={0: plan.room_for_weights, "cpu": 1 << 40})
    return AutoModelForCausalLM.from_pretrained(
        f"{plan.folder}/{name}", dtype=torch.bfloat16, **options
    )


def _nf4(plan: Plan) -> Any:
    config = BitsAndBytesConfig(  # type: ignore[no-untyped-call]
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
    return _load(plan, quantization_config=config)


def _int8(plan: Plan) -> Any:
    kind = importlib.import_module("torchao.quantization").Int8WeightOnlyConfig()
    return _load(plan, quantization_config=TorchAoConfig(kind))


def _forward(model: Any) -> Job:
    @torch.no_grad()
    def step() -> Any:
        return model(integers(VOCABULARY, 4, LENGTH), logits_to_keep=1, use_cache=False).logits

    return Job(model, step)


def _training(model: Any, batch: int) -> Job:
    weights = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-5)

    def step() -> Any:
        tokens = integers(VOCABULARY, batch, LENGTH)
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return Job(model, step)


def _lora(base: Any, batch: int) -> Job:
    peft = importlib.import_module("peft")
    base.gradient_checkpointing_enable()
    config = peft.LoraConfig(r=16, target_modules="all-linear")
    return _training(peft.get_peft_model(base, config), batch)


def _liger(plan: Plan) -> Job:
    importlib.import_module("liger_kernel.transformers").apply_liger_kernel_to_llama()
    return _training(_load(plan, "llama_1b"), 8)


def _compiled_training(plan: Plan) -> Job:
    """Layer by layer, which compiles in a small part of the whole model's time."""
    model = _load(plan, "llama_1b")
    for layer in model.model.layers:
        layer.compile()
    return _training(model, 8)


def _ddp(plan: Plan) -> Job:
    store = torch._C._distributed_c10d.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    return _training(torch.nn.parallel.DistributedDataParallel(_load(plan, "llama_1b")), 8)


def _chat(plan: Plan) -> Job:
    model = _load(plan)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}

    def step() -> Any:
        prompt = integers(VOCABULARY, 1, LENGTH)
        return model.generate(prompt, do_sample=False, use_cache=True, pad_token_id=0, **lengths)

    return Job(model, step)


def _flux(plan: Plan) -> Job:
    diffusers = importlib.import_module("diffusers")
    encoder: Any = T5EncoderModel.from_pretrained(
        f"{plan.folder}/text_encoder", dtype=torch.bfloat16
    )
    denoiser, decoder = (
        kind.from_pretrained(f"{plan.folder}/{name}", torch_dtype=torch.bfloat16)
        for kind, name in [
            (diffusers.FluxTransformer2DModel, "denoiser"),
            (diffusers.AutoencoderKL, "decoder"),
        ]
    )
    for model in (encoder, denoiser):
        if plan.way != GROUP_OFFLOADING:
            model.to("cuda")
            continue
        importlib.import_module("diffusers.hooks").apply_group_offloading(
            model, torch.device("cuda"), offload_type="leaf_level", use_stream=True
        )
    pipeline = diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=decoder.to("cuda"),
        transformer=denoiser,
        **dict.fromkeys(["text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2"]),
    )
    pipeline.set_progress_bar_config(disable=True)

    @torch.no_grad()
    def step() -> Any:
        text = encoder(integers(VOCABULARY, 1, 512))[0]
        prompt = {"prompt_embeds": text, "pooled_prompt_embeds": text[:, 0, :768]}
        return pipeline(**prompt, num_inference_steps=6, output_type="pt").images

    return Job(denoiser, step)


JOBS: dict[str, Callable[[Plan], Job]] = {
    "nf4": lambda plan: _forward(_nf4(plan)),
    "int8": lambda plan: _forward(_int8(plan)),
    "qlora": lambda plan: _lora(_nf4(plan), 1),
    "lora": lambda plan: _lora(_load(plan), 2),
    "compiled": lambda plan: _forward(torch.compile(_load(plan))),
    "liger": _liger,
    "compiled_training": _compiled_training,
    "flux": _flux,
    "chat": _chat,
    "forward": lambda plan: _forward(_load(plan)),
    "auto": lambda plan: _forward(_load(plan, device_map="auto")),
    "training": lambda plan: _training(_load(plan, "llama_1b"), 8),
    "ddp": _ddp,
}
