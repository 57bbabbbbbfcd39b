from marked import found

# isort: split
from multiprocessing.reduction import ForkingPickler

import torch

torch.set_num_threads(4)


def ones(count=8):
    return torch.ones(count, device="cuda")


@found("uninitialized")
def unwritten(mended):
    x = torch.empty(8, device="cuda")  # unwritten
    x[: 8 if mended else 7] = 1
    total = (x * 2).sum()  # unwritten
    total.item()  # unwritten


@found("uninitialized")
def accumulated(mended):
    x, index = torch.empty(4, device="cuda"), torch.arange(4, device="cuda")  # accumulated
    x.index_put_((index,), ones(4), accumulate=not mended)  # accumulated
    torch.testing.assert_close(x, ones(4), atol=1e38, rtol=0, equal_nan=True)


@found("uninitialized")
def masked(mended):
    x, is_early = torch.empty(8, device="cuda"), torch.arange(8, device="cuda") < 4  # masked
    x[: 4 if mended else 3] = 1
    torch.where(is_early, x, 0).cpu()  # masked


@found("uninitialized")
def added_to_product(mended):
    x, old = ones(4).view(2, 2), torch.empty(2, 2, device="cuda")  # added_to_product
    torch.addmm(old, x, x, beta=0 if mended else 1).cpu()  # added_to_product


@found("uninitialized")
def as_index(mended):
    index = (torch.zeros if mended else torch.empty)(2, dtype=torch.long, device="cuda")  # as_index
    ones()[index]  # as_index


@found("uninitialized")
def unset_weights(mended):
    layer = torch.nn.Linear(8, 2, device="meta").to_empty(device="cuda")  # unset_weights
    if mended:
        layer.reset_parameters()
    layer(ones()).sum().item()  # unset_weights


@found("race")
def not_waited_for(mended):
    x, side = ones(), torch.cuda.Stream()
    x.mul_(2)  # not_waited_for
    if mended:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.sum()  # not_waited_for


@found("race")
def halves(mended):
    x = ones()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        x[::2].zero_()  # halves
    (x[1::2] if mended else x[1::3]).add_(1)  # halves


@found("race")
def event_too_early(mended):
    x, side, event = ones(), torch.cuda.Stream(), torch.cuda.Event()
    event.record()
    x.zero_()  # event_too_early
    if mended:
        event.record()
    side.wait_event(event)
    with torch.cuda.stream(side):
        x.cpu()  # event_too_early


@found("race")
def dropped(mended):
    x, side = ones(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.sum()  # dropped
    if mended:
        x.record_stream(side)
    del x  # dropped
    torch.zeros(8, device="cuda")  # dropped


@found("race")
def read_too_early(mended):
    result = ones().to("cpu", non_blocking=True)  # read_too_early
    if mended:
        torch.cuda.current_stream().synchronize()
    result.tolist()  # read_too_early


@found("race")
def refilled_too_early(mended):
    """It is large enough for PyTorch to fill with several threads."""
    staged = torch.ones(2**20).pin_memory()
    staged.cuda(non_blocking=True)  # refilled_too_early
    if mended:
        torch.cuda.current_stream().record_event().synchronize()
    staged.fill_(2)  # refilled_too_early


@found("race")
def replayed(mended):
    x, graph, side = ones(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        x.add_(1)  # replayed
    with torch.cuda.stream(side):
        graph.replay()
    if mended:
        side.synchronize()
    x.sum()  # replayed


for lacking in (
    lambda: ones().to_sparse(),
    lambda: torch.ops.aten._scaled_dot_product_flash_attention(*[ones().view(1, 1, 1, 8)] * 3),
    torch.cuda.memory_snapshot,
    lambda: ForkingPickler.dumps(ones()),
):
    try:
        lacking()
    except (NotImplementedError, AttributeError) as error:
        print(error)
