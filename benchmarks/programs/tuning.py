"""The programs that the budget's constants may be tuned on."""

import random
from itertools import count, pairwise
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.programs.common import Step, training

# Its classes are loaded lazily, and few of them are typed.
models: Any = transformers


def diffusion(shapes: random.Random) -> Step:
    """Trains a U-Net on one shape. Its skip connections outlive the layers between them."""

    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()
        )

    widths = (4, 96, 192, 384, 768)
    down = nn.ModuleList(stage(a, b) for a, b in pairwise(widths))
    up = nn.ModuleList(stage(2 * a, b) for a, b in pairwise(reversed(widths)))

    def loss() -> torch.Tensor:
        noise = torch.randn(24, 4, 128, 128)
        x, skips = noise + torch.randn_like(noise), []
        for layer in down:
            skips.append(layer(x))
            x = functional.avg_pool2d(skips[-1], 2)
        for layer in up:
            x = layer(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return functional.mse_loss(x, noise)

    return training([*down.parameters(), *up.parameters()], loss)


def graph(shapes: random.Random) -> Step:
    """Trains a message-passing network, on a graph of another size each step."""
    layers = nn.ModuleList(nn.Linear(256, 128) for _ in range(5))

    def loss() -> torch.Tensor:
        nodes = shapes.randint(20_000, 80_000)
        source, target = torch.randint(nodes, (2, nodes * shapes.randint(4, 10)))
        x = torch.randn(nodes, 128)
        for layer in layers:
            messages = layer(torch.cat([x[source], x[target]], 1)).relu()
            x = functional.layer_norm(x.index_add(0, target, messages.float()), (128,))
        return x.square().mean()

    return training(layers.parameters(), loss)


def translation(shapes: random.Random) -> Step:
    """Trains T5-small, with source and target lengths that vary apart."""
    model = models.T5ForConditionalGeneration(models.T5Config(decoder_start_token_id=0)).train()

    def loss() -> Any:
        source, target = (torch.randint(32000, (24, shapes.randint(32, 256))) for _ in range(2))
        return model(source, labels=target, use_cache=False).loss

    return training(model.parameters(), loss)


def experts(shapes: random.Random) -> Step:
    """Trains a mixture of experts, in which the data decide each expert's batch."""
    gates = nn.ModuleList(nn.Linear(768, 8) for _ in range(4))
    pool = nn.ModuleList(
        nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768)) for _ in range(32)
    )

    def loss() -> torch.Tensor:
        x = torch.randn(16384, 768) + torch.randn(768) / 2
        for depth, gate in enumerate(gates):
            weights, chosen = gate(x).softmax(-1).topk(2)
            mixed = x.clone()
            for index in range(8):
                rows, rank = torch.where(chosen == index)
                output = pool[8 * depth + index](x[rows]) * weights[rows, rank, None]
                mixed.index_add_(0, rows, output.float())
            x = mixed
        return x.square().mean()

    return training([*gates.parameters(), *pool.parameters()], loss)


def beam_search(shapes: random.Random) -> Step:
    """Generates with GPT-2 and four beams, which copies the whole cache for each token."""
    model = models.GPT2LMHeadModel(models.GPT2Config(n_layer=6)).eval()

    def step() -> None:
        prompts = torch.randint(50000, (8, shapes.randint(32, 256)))
        model.generate(prompts, num_beams=4, min_new_tokens=8, max_new_tokens=8, pad_token_id=0)

    return step


def adapters(shapes: random.Random) -> Step:
    """Trains low-rank adapters on a frozen Llama, accumulating two batches of varying length."""
    config = models.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, num_attention_heads=16
    )
    model = models.LlamaForCausalLM(config).bfloat16().requires_grad_(False)
    added = nn.ModuleList()
    for layer in model.model.layers:
        for linear in (layer.self_attn.q_proj, layer.self_attn.v_proj):
            added.append(nn.Sequential(nn.Linear(1024, 16), nn.Linear(16, 1024)))
            linear.register_forward_hook(lambda _, x, y, adapter=added[-1]: y + adapter(x[0]))

    def loss() -> Any:
        tokens = torch.randint(32000, (4, shapes.randint(128, 1024)))
        return model(tokens, labels=tokens, use_cache=False).loss

    return training(added.parameters(), loss, batches=2)


def segmentation(shapes: random.Random) -> Step:
    """Serves a SegFormer, on batches and images of any size."""
    model = models.SegformerForSemanticSegmentation(models.SegformerConfig(num_labels=40)).eval()

    @torch.no_grad()
    def step() -> None:
        size = [32 * shapes.randint(12, 32) for _ in range(2)]
        logits = model(torch.randn(shapes.randint(2, 12), 3, *size)).logits
        functional.interpolate(logits, size, mode="bilinear").argmax(1)

    return step


def speech(shapes: random.Random) -> Step:
    """Transcribes with a Whisper: one large encoder pass, and then small steps with a cache."""
    model = models.WhisperModel(models.WhisperConfig()).eval()

    @torch.no_grad()
    def step() -> None:
        batch, cache = shapes.randint(8, 32), None
        heard = model.encoder(torch.randn(batch, 80, 3000)).last_hidden_state
        for _ in range(shapes.randint(4, 16)):
            tokens = torch.randint(50000, (batch, 1))
            output = model.decoder(tokens, encoder_hidden_states=heard, past_key_values=cache)
            cache = output.past_key_values

    return step


def adversarial(shapes: random.Random) -> Step:
    """Trains a GAN: two networks by turns, with a gradient penalty in every fourth step."""
    maker, judge = nn.Sequential(), nn.Sequential()
    for wide, narrow in pairwise((512, 256, 128, 64, 3)):
        maker.extend(nn.Sequential(nn.ConvTranspose2d(wide, narrow, 4, 2, 1), nn.LeakyReLU()))
        judge.insert(0, nn.Sequential(nn.Conv2d(narrow, wide, 4, 2, 1), nn.LeakyReLU()))
    steps = count()

    def fake() -> Any:
        return maker(torch.randn(256, 512, 8, 8))

    def judging() -> Any:
        real = torch.randn(256, 3, 128, 128, requires_grad=True)
        score = judge(real).mean()
        loss = judge(fake().detach()).mean() - score
        if next(steps) % 4:
            return loss
        return loss + torch.autograd.grad(score, real, create_graph=True)[0].square().sum()

    turns = [
        training(judge.parameters(), judging),
        training(maker.parameters(), lambda: -judge(fake()).mean()),
    ]
    return lambda: [turn() for turn in turns]


def recommender(shapes: random.Random) -> Step:
    """Trains large embedding tables on bags of varying size, and evaluates every fifth step."""
    tables = nn.ModuleList(nn.EmbeddingBag(5000 << index, 64) for index in range(9))
    top = nn.Sequential(nn.Linear(81 + 576, 1024), nn.ReLU(), nn.Linear(1024, 1))
    steps = count(1)

    def predict(batch: int) -> Any:
        bags = [table(torch.randint(5000, (batch, shapes.randint(1, 40)))) for table in tables]
        x = torch.stack(bags, 1)
        return top(torch.cat([(x @ x.mT).flatten(1), x.flatten(1)], 1))

    train = training([*tables.parameters(), *top.parameters()], lambda: predict(32768).std())

    def step() -> None:
        train()
        if next(steps) % 5 == 0:
            with torch.no_grad():
                predict(131072)

    return step


def decoding(shapes: random.Random) -> Step:
    """Adds 20 tokens to each of 16 answers, with a Llama whose cache grows with every token."""
    config = models.LlamaConfig(
        hidden_size=2048, intermediate_size=5504, num_hidden_layers=4, num_attention_heads=16
    )
    model = models.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    cache = None

    @torch.no_grad()
    def step() -> None:
        nonlocal cache
        for _ in range(20):
            cache = model(torch.randint(30000, (16, 1)), past_key_values=cache).past_key_values

    return step


def vision(shapes: random.Random) -> Step:
    """Trains ViT-base on one shape, recomputing its activations."""
    model = models.ViTForImageClassification(models.ViTConfig()).train()
    model.gradient_checkpointing_enable()
    images = torch.randn(64, 3, 224, 224)
    return training(model.parameters(), lambda: model(images, labels=torch.randint(2, (64,))).loss)


def recurrent(shapes: random.Random) -> Step:
    """Trains a two-layer LSTM on 20 to 200 tokens. Its logits dwarf everything else."""
    embed, head = nn.Embedding(20000, 1024), nn.Linear(1024, 20000)
    layers = nn.LSTM(1024, 1024, 2, batch_first=True)

    def loss() -> torch.Tensor:
        tokens = torch.randint(20000, (64, shapes.randint(20, 200)))
        # The CPU cannot run an LSTM in mixed precision everywhere.
        with torch.autocast(tokens.device.type, enabled=False):
            states = layers(embed(tokens))[0]
        return functional.cross_entropy(head(states).flatten(0, 1), tokens.flatten())

    return training(nn.ModuleList([embed, layers, head]).parameters(), loss)


def attention(shapes: random.Random) -> Step:
    """Attends over a sequence that keeps lengthening, in a few short operations on large blocks."""
    lengths = count(256, 5)

    @sdpa_kernel(SDPBackend.MATH)
    def step() -> None:
        length = next(lengths)
        query, key, value = (torch.randn(4, 8, length, 64) for _ in range(3))
        functional.scaled_dot_product_attention(query, key, value)

    return step


def distillation(shapes: random.Random) -> Step:
    """Trains a small GPT-2 on a larger one's predictions, so two sets of logits are live."""
    teacher = models.GPT2LMHeadModel(models.GPT2Config(use_cache=False)).eval()
    student = models.GPT2LMHeadModel(models.GPT2Config(n_layer=4, use_cache=False)).train()

    def loss() -> Any:
        tokens = torch.randint(50000, (8, shapes.randint(64, 512)))
        with torch.no_grad():
            target = (teacher(tokens).logits / 2).softmax(-1)
        guess = (student(tokens).logits / 2).log_softmax(-1)
        return functional.kl_div(guess, target, reduction="batchmean")

    return training(student.parameters(), loss)


PROGRAMS = (
    *(diffusion, graph, translation, experts, beam_search, adapters, segmentation, speech),
    *(adversarial, recommender, decoding, vision, recurrent, attention, distillation),
)
