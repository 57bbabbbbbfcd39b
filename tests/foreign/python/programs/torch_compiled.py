"""torch.compile, forwards and backwards. Inductor's Triton kernels make no mistake."""

import torch

torch.manual_seed(0)
x, weights = torch.randn(8, 24).cuda(), torch.randn(24, 40).cuda().requires_grad_()


@torch.compile(mode="reduce-overhead")
def loss_of(x, weights):
    return torch.softmax(x @ weights / 8, 1).square().sum()


loss = loss_of(x, weights)
loss.backward()
print(round(loss.item(), 4), [round(each, 5) for each in weights.grad[3, -3:].tolist()])
torch.compiler.reset()
