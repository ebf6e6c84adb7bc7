"""The fine-tune itself. Only its last figure depends on the allocator."""

import random
import sys
import zlib

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification, logging

import metalheap
from benchmarks.demo.sentences import reviews
from metalheap._bench import kernel
from metalheap._bench.trial import Trial
from metalheap._install import allocator_for
from metalheap._torch.recompute import replays_of

LONGEST = 512


def run(trial: Trial, folder: str | None, steps: int, batch: int) -> None:
    """`folder` holds a pretrained BERT. With None, the weights are random."""
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    if sys.platform == "linux":
        trial.notes["data_at_start"] = kernel.status_bytes("VmData")
    if folder:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        model = BertForSequenceClassification.from_pretrained(folder)
        # Loaded weights can be a mapping of their file, which the first step would pay to read.
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()
    else:
        tokenizer, model = None, BertForSequenceClassification(BertConfig())
    model = model.to(trial.device).train()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-5)
    choices = random.Random(0)
    for step in range(1, steps + 1):
        texts, labels = reviews(batch, choices)
        rows = [tokenizer.encode(text) if tokenizer else _hash_words(text) for text in texts]
        tokens = pad_sequence([torch.tensor(row[:LONGEST]) for row in rows], batch_first=True)
        tokens, targets = tokens.to(trial.device), torch.tensor(labels, device=trial.device)
        with trial.timed():
            loss = model(tokens, attention_mask=tokens != 0, labels=targets).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        trial.add_result(loss)
        trial.notes["loss"] = loss.item()
        trial.show_progress(f"step {step:2}/{steps}, {tokens.shape[1]:3} tokens, loss {loss:.4f}")
    if metalheap.is_installed():
        trial.notes["recomputed"] = replays_of(allocator_for()).bytes_per_step


def _hash_words(text: str) -> list[int]:
    return [1 + zlib.crc32(word.encode()) % 30000 for word in text.split()]
