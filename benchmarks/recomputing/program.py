"""One run of a job, in a process of its own."""

import importlib
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_callback import PrinterCallback

import metalheap
from benchmarks.offloading.jobs import Job, varying
from benchmarks.recomputing.jobs import JOBS, TrainerJob
from benchmarks.recomputing.runs import CHECKPOINTING, COMPILED, PAGING, STOCK, Plan, Run
from metalheap._install import allocator_for
from metalheap._torch.foresight import moves_of
from metalheap._torch.recompute import replays_of

ACTIVATION_BUDGET = 0.5


def run(plan: Plan) -> Run:
    device = plan.device
    # Nothing else can tell the peak of the CPU's tensors.
    is_ours = plan.is_ours or (device == "cpu" and plan.way != STOCK)
    if is_ours:
        metalheap.install(device, memory_limit=plan.limit, recompute=plan.way != PAGING)
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.manual_seed(0)
    build, longest = JOBS[plan.job]
    job = build(varying(longest) if plan.varies else lambda: longest)
    _prepare(job.model.train(), plan.way)

    found = Run(plan)
    start = time.perf_counter()

    def end_step() -> None:
        nonlocal start
        if device == "cuda":
            torch.cuda.synchronize()
        found.seconds.append(time.perf_counter() - start)
        if is_ours:
            found.recomputed.append(replays_of(allocator_for()).bytes)
            found.written.append(moves_of(allocator_for()).written)
            found.spilled.append(metalheap.stats().peak_spilled)
            found.peak = max(found.peak, metalheap.stats().peak_live)
            metalheap.reset_peak_stats()
        start = time.perf_counter()

    if isinstance(job, TrainerJob):
        _train_with_trainer(job, plan.steps, end_step)
    else:
        _train(job, plan.steps, end_step)
    if device == "cuda" and not is_ours:
        found.peak = torch.cuda.max_memory_allocated()
    tensors = job.model.state_dict().values()
    found.digest = hash(tuple(int(each.flatten().view(torch.int16).sum()) for each in tensors))
    return found


def _prepare(model: Any, way: str) -> None:
    if way == CHECKPOINTING:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if way == COMPILED:
        config: Any = importlib.import_module("torch._functorch.config")
        config.activation_memory_budget = ACTIVATION_BUDGET
        # Layer by layer, which compiles in a small part of the whole model's time.
        for module in model.modules():
            if type(module).__name__ in model._no_split_modules:
                module.compile()


def _train(job: Job, steps: int, end_step: Callable[[], None]) -> None:
    weights = [each for each in job.model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-5)
    for _ in range(steps):
        torch.autograd.backward(job.forward())
        optimizer.step()
        optimizer.zero_grad()
        end_step()


def _train_with_trainer(job: TrainerJob, steps: int, end_step: Callable[[], None]) -> None:
    class Timer(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            end_step()

    def collate(rows: list[int]) -> dict[str, torch.Tensor]:
        tokens = torch.randint(50000, (len(rows), job.length()))
        return {"input_ids": tokens, "labels": tokens}

    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=8,
            gradient_accumulation_steps=2,
            max_steps=steps,
            bf16=True,
            save_strategy="no",
            disable_tqdm=True,
            remove_unused_columns=False,
        )
        rows: Any = list(range(16 * steps))
        trainer = Trainer(job.model, settings, collate, rows, callbacks=[Timer()])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
