"""Modules, autograd, optimisers and mixed precision. Data and weights are drawn on the CPU."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

torch.backends.cudnn.allow_tf32 = False


def drawn(*shape):
    return torch.randn(shape).cuda()


def train(name, make_model, shape, make_optimiser, autocast=None):
    torch.manual_seed(0)
    model, x, labels = make_model().cuda(), drawn(*shape), torch.randint(4, shape[:1]).cuda()
    optimiser = make_optimiser(model.parameters())
    scaler = torch.amp.GradScaler(init_scale=2.0**19, enabled=autocast == torch.float16)
    losses = []
    for _ in range(6 if autocast else 3):
        optimiser.zero_grad()
        with torch.autocast("cuda", autocast, enabled=bool(autocast)):
            loss = functional.cross_entropy(scores := model(x), labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimiser)
        scaler.update()
        losses.append(round(loss.item(), 1 if autocast else 3))
    print(name, losses, scores.dtype, loss.dtype, scaler.get_scale())


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(6, 4, num_layers=2, batch_first=True)

    def forward(self, x):
        return self.layers(x)[0][:, -1]


def perceptron():
    return nn.Sequential(
        nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.RMSNorm(16), nn.Linear(16, 4)
    )


def convolutions():
    first = (
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 4, 3, groups=4, bias=False),
    )
    return nn.Sequential(
        *first, nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 4)
    )


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(24, 4))


def descent(parameters):
    return torch.optim.SGD(parameters, 0.1, momentum=0.9)


for way in ({"foreach": False}, {"foreach": True}, {"fused": True}):
    train(f"AdamW {way}", perceptron, (8, 6), lambda p, way=way: torch.optim.AdamW(p, 0.01, **way))
train("fused SGD", perceptron, (8, 6), lambda p: torch.optim.SGD(p, 0.1, 0.9, fused=True))
train("convolutions", convolutions, (8, 2, 8, 8), descent)
train("transformer", transformer, (8, 3, 8), descent)
train("DataParallel", lambda: nn.DataParallel(perceptron()), (8, 6), descent)
train("LSTM", lambda: Recurrent(nn.LSTM), (8, 3, 6), descent)
train("GRU", lambda: Recurrent(nn.GRU), (8, 3, 6), descent)
train("float16", convolutions, (8, 2, 8, 8), descent, torch.float16)
train("bfloat16", transformer, (8, 3, 8), descent, torch.bfloat16)

# Each part of a backward pass runs on the stream of its forward part, and autograd orders them.
x, streams = drawn(4).requires_grad_(), [torch.cuda.Stream(), torch.cuda.Stream()]
parts = []
for power, stream in enumerate(streams, 2):
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        parts.append(checkpoint(torch.pow, x, power, use_reentrant=False).sum())
for stream in streams:
    torch.cuda.current_stream().wait_stream(stream)
sum(parts).backward()
print("two streams", [round(each, 3) for each in x.grad.tolist()])

# Sums of 16-bit floats are kept in float32, and rounded once.
for dtype in (torch.float16, torch.bfloat16):
    ones = torch.ones(2, 5000, dtype=dtype, device="cuda")
    _, mean, scale = torch.native_layer_norm(ones * 3, [5000], None, None, 0.25)
    table = torch.zeros(2, 1, dtype=dtype, device="cuda", requires_grad=True)
    functional.embedding(ones[0].long(), table).sum().backward()
    wide = (
        torch.softmax(ones, 1, dtype=torch.float32)[0, 0],
        torch.mm(ones, ones.t(), torch.float32)[0, 0],
    )
    sums = ones.sum(1)[0], (ones @ ones.t())[0, 0], table.grad[1], mean[0], scale[0], *wide
    print(dtype, [(each.dtype, round(each.item(), 4)) for each in sums])
    total = torch.ones(2, 2, device="cuda")
    print(torch.addmm(total, ones, ones.t(), out_dtype=torch.float32, out=total).tolist())
    # A plain number is not rounded to 16 bits before it is added.
    near = torch.tensor([1000, 1004], dtype=dtype, device="cuda")
    print((near - 1000.1).tolist(), (1000.1 - near).tolist(), near.add(near, alpha=-0.999).tolist())

# A GPU has short cuts for these, through cuDNN and through nested tensors.
torch.manual_seed(0)
scores, targets = drawn(5, 1, 3).log_softmax(2), torch.tensor([[1, 2]], device="cuda")
print("CTC", round(functional.ctc_loss(scores, targets, [5], [2]).item(), 3))
encoder = nn.TransformerEncoder(transformer()[0], 1).cuda().eval()
with torch.no_grad():
    padding = torch.tensor([[False, False, True]], device="cuda")
    encoded = encoder(drawn(1, 3, 8), src_key_padding_mask=padding)
print("padded", [round(each, 3) for each in encoded[0, :2, 0].tolist()])
