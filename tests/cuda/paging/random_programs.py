"""Seeded programs that mix eager code, TorchScript, torch.func, hooks and threads. On a GPU they
also use streams and graphs."""

import random
import threading

import torch
from harness import DEVICE, ON_GPU, ballast, fill_at, read_at, stable_address
from stream_programs import foreign_capture

SCRIPT = torch.jit.CompilationUnit("""
def inside(a, b, c):
    return a - b.mul_(0.5).add_(c)

def looping(a, b, c):
    for _ in range(2):
        c = torch.tanh(c - a.lerp_(b, 0.25))
    return c
""")
LINES = []


def line(function):
    LINES.append(function)
    return function


def gpu_line(function):
    return line(function) if ON_GPU else function


class Program:
    """A line takes three of its tensors, and may return one to take the first's place."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # On a GPU, some are small enough to be read where they lie.
        self.shape = (self.random.choice([1, 3]) * len(ballast[0]) // 2 + 264, len(ballast[0]))
        self.tensors = [self.new() for _ in range(12)]
        self.results = []
        self.later = []  # What other code goes on doing, with addresses that it has kept.

    def new(self):
        return torch.randn(self.shape, device=DEVICE)

    def run(self, lines):
        for function, places in lines:
            result = function(self, *(self.tensors[place] for place in places))
            if result is not None:
                self.tensors[places[0]] = result.detach().tanh()
            if self.later and self.random.random() < 0.3:
                self.random.choice(self.later)()
            # Or in the end nothing could move.
            del self.later[:-2]

    def choose(self, count):
        weights = [4 if each in (eager, in_place, pressure) else 1 for each in LINES]
        functions = self.random.choices(LINES, weights, k=count)
        return [(each, self.random.sample(range(12), 3)) for each in functions]

    def keep(self, tensor, address):
        def use(tensor=tensor):
            self.results.append(read_at(address).sum())
            fill_at(address, self.random.randrange(60))

        self.later.append(use)


def program(seed):
    """It repeats one step, so that moves are planned, with a few other lines among them."""
    running = Program(seed)
    step = running.choose(12)
    for _ in range(4):
        cut = running.random.randrange(len(step))
        running.run(step[:cut] + running.choose(running.random.randrange(3)) + step[cut:])
    return [*running.results, *(each.view(torch.int32).sum(1) for each in running.tensors)]


@line
def eager(_, a, b, c):
    return a * b + c.flip(0)


@line
def in_place(_, a, b, c):
    a[3:].lerp_(b[:-3], 0.5)
    torch.sub(a, b, out=c.data).mul_(0.5)


@line
def pressure(program, *_):
    for each in program.random.sample(ballast, 16):
        each.add_(1)


@line
def over_lists(_, a, b, c):
    torch._foreach_lerp_([a, b], [c, c], 0.5)


@line
def unobserved(program, a, b, c):
    torch.autograd._enable_record_function(False)
    torch._foreach_mul_([b], 0.5)
    torch.autograd._enable_record_function(True)
    return a + b


@line
def scripted(program, a, b, c):
    return program.random.choice([SCRIPT.inside, SCRIPT.looping])(a, b, c)


@line
def transformed(program, a, b, c):
    def function(each):
        hidden = each * b
        for other in ballast:
            other.flip(0)
        return hidden.add_(each).mul_(c).sin()

    if program.random.random() < 0.5:
        return torch.func.grad(lambda each: function(each).sum())(a)
    return torch.func.jvp(function, (a,), (c,))[1]


@line
def mapped(_, a, b, c):
    torch.vmap(lambda row, other: row.mul_(0.5).sub_(other))(a, b)


@line
def hooked(program, a, b, c):
    def pack(tensor):
        if program.random.random() < 0.5:
            program.keep(tensor.detach(), stable_address(tensor))
        return tensor.detach()

    leaf = a.detach().requires_grad_()
    leaf.register_hook(lambda gradient: gradient.lerp(c.mul_(0.5), 0.5))
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
        loss = (leaf + b).sin().tanh().sum()
    pressure(program)
    loss.backward()
    return leaf.grad


@line
def kept_address(program, a, b, c):
    takers = [torch.Tensor.data_ptr, torch._C._data_address, stable_address]
    program.keep(a, program.random.choice(takers)(a))


@line
def threaded(program, a, b, c):
    def work(target):
        for _ in range(3):
            target.copy_((target + c).tanh())

    workers = [threading.Thread(target=work, args=[each]) for each in (a, b)]
    for worker in workers:
        worker.start()
    if program.random.random() < 0.5:
        program.keep(c, stable_address(c))
    pressure(program)
    for worker in workers:
        worker.join()


@gpu_line
def on_a_stream(program, a, b, c):
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        torch.cuda._sleep(2_000_000)
        result = a + b.mul_(0.5)
    if program.random.random() < 0.5:
        b.record_stream(side)
    pressure(program)
    main.wait_stream(side)
    result.record_stream(main)
    return result


@gpu_line
def in_a_graph(program, a, b, c):
    a.lerp_(b, 0.5)
    if program.random.random() < 0.5:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            a.lerp_(b, 0.5)
            graph.capture_end()
        launch = graph.replay
    else:
        with torch.cuda.stream(stream := torch.cuda.Stream()), foreign_capture(stream) as launch:
            a.lerp_(b, 0.5)
    program.later.append(lambda kept=(a, b): launch())
