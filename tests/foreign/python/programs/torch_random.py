"""The numbers that a seed gives on the cuda device, and its generators."""

import torch


def show(name, tensor):
    flat = tensor.flatten()
    values = [round(each, 3) for each in (*flat[:3].tolist(), *flat[-2:].tolist())]
    print(name, values, "offset", torch.cuda.default_generators[0].get_offset())


torch.manual_seed(7)
for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
    for count in (5, 300_000, 1_200_000):
        show(f"rand {dtype} {count}", torch.rand(count, dtype=dtype, device="cuda"))
        show(f"randn {dtype} {count}", torch.randn(count, dtype=dtype, device="cuda"))
show("uniform_", torch.empty(4, 5, device="cuda").t().uniform_(-3, 2))
show("normal_", torch.zeros(4, 6, device="cuda")[:, ::2].normal_(1, 0.5))
show("normal", torch.normal(2.0, 3.0, (7,), device="cuda"))
for high in (10, 2**28, 2**40):
    show(f"randint {high}", torch.randint(-3, high, (300_000,), device="cuda"))
show("randint int8", torch.randint(-100, 100, (9,), dtype=torch.int8, device="cuda"))
show("random_", torch.empty(9, dtype=torch.int32, device="cuda").random_(50))

own = torch.Generator("cuda").manual_seed(2**40 + 1)
show("own generator", torch.rand(5, device="cuda", generator=own))
print(own.initial_seed(), own.get_offset(), own.get_state().tolist())

# Other distributions need only be repeatable, and leave the CPU's generator alone.
on_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()
draws = []
for _ in range(3):
    ones = torch.ones(1000, device="cuda")
    draws.append(torch.cat([torch.dropout(ones, 0.5, True), torch.randperm(50, device="cuda")]))
    if len(draws) == 2:
        torch.cuda.set_rng_state(state)
print(draws[0].equal(draws[1]), draws[0].equal(draws[2]), on_cpu.equal(torch.get_rng_state()))
