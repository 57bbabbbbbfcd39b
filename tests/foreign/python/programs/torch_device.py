"""PyTorch's cuda device, apart from arithmetic. It makes no mistake that labkit should find."""

import copy
import io
import pickle
import threading

import torch


def show(function):
    """Prints its result, or the first line of its error."""
    try:
        result = function()
    except Exception as error:
        result = f"{type(error).__name__}: {str(error).splitlines()[0].partition(' (when')[0]}"
    print(f"{function.__name__}: {result}")


def error_of(call):
    try:
        call()
    except RuntimeError as error:
        return str(error)
    return ""


def numbers(count=6):
    return torch.arange(count, dtype=torch.float32, device="cuda")


@show
def queries():
    card = torch.cuda.get_device_properties(0)
    sizes = card.multi_processor_count, card.warp_size, card.shared_memory_per_block_optin
    found = torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.current_device()
    return found, torch.cuda.get_device_capability(), sizes, torch.cuda.is_bf16_supported()


@show
def accelerator():
    torch.accelerator.synchronize()
    stream = torch.accelerator.current_stream()
    return torch.accelerator.current_accelerator(), torch.accelerator.device_count(), stream.device


@show
def tensors():
    x = numbers().view(2, 3).t()
    return x, x.stride(), (x + 1).stride(), x.is_cuda, x.type(), x.half().tolist(), 2 ** x[0]


@show
def views_share_memory():
    x = numbers()
    x[1:3].mul_(10)
    return x, x[1:].data_ptr() - x.data_ptr(), x.data_ptr() % 256, x.unfold(0, 2, 2)[1]


@show
def complex_views():
    z = torch.view_as_complex(numbers().view(3, 2))
    return z.conj() * z, z.conj().imag.cpu(), torch.view_as_real(z.conj().resolve_conj())[2]


@show
def outs():
    grown, part = torch.empty(0, device="cuda"), torch.zeros(8, device="cuda")
    torch.add(numbers(), 1, out=grown)
    torch.mul(numbers(4), 2, out=part[::2])
    return grown, part, torch.sort(-numbers(3), out=(grown[:3], part[:3].long()))[1]


@show
def resizing():
    x = numbers(3).resize_(5)
    x[3:] = 9
    storage = numbers().untyped_storage()
    return x, storage.resize_(0).nbytes(), torch.empty(0, device="cuda").set_(x).shape


@show
def default_device():
    with torch.device("cuda"):
        return torch.ones(2) + torch.tensor([1, 2]), torch.nn.Linear(2, 2).weight.device


@show
def saving():
    file, x = io.BytesIO(), numbers()
    torch.save({"whole": x, "part": x[2:4]}, file)
    loaded, on_cpu = (torch.load(io.BytesIO(file.getvalue()), where) for where in (None, "cpu"))
    loaded["part"].zero_()
    return loaded["whole"], on_cpu["part"], copy.deepcopy(x)[1], pickle.loads(pickle.dumps(x))[2]


@show
def typed_constructors():
    return (
        torch.cuda.FloatTensor([1, 2]),
        torch.ones(1).type(torch.cuda.HalfTensor),
        numbers().new([3]),
    )


@show
def through_dlpack():
    x = numbers()
    torch.from_dlpack(x[2:]).zero_()
    return x, x.__cuda_array_interface__["data"][0] == x.data_ptr()


@show
def memory_statistics():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x = torch.zeros(1000, device="cuda")
    during = torch.cuda.memory_allocated() - before
    del x
    return (
        during,
        torch.cuda.memory_allocated() - before,
        torch.cuda.max_memory_allocated() - before,
    )


@show
def memory_summary():
    return "Allocated memory" in torch.cuda.memory_summary(), torch.cuda.memory_stats()["num_ooms"]


@show
def out_of_memory():
    try:
        torch.empty(2**40, device="cuda")
    except torch.OutOfMemoryError as error:
        return str(error).partition(". GPU")[0]


@show
def mixed_in_add():
    return numbers() + torch.ones(6)


@show
def mixed_in_linear():
    return torch.nn.Linear(6, 2)(numbers()[None])


@show
def mixed_in_cat():
    return torch.cat([numbers(), torch.ones(6)])


@show
def mixed_in_index():
    return torch.ones(6)[numbers().long()]


@show
def input_left_on_the_cpu():
    return torch.nn.Conv1d(1, 1, 1).cuda()(torch.ones(1, 1, 6))


@show
def weights_left_on_the_cpu():
    return torch.nn.Conv1d(1, 1, 1)(numbers().view(1, 1, 6))


@show
def indices_left_on_the_cpu():
    return torch.nn.Embedding(2, 2).cuda()(torch.tensor([1]))


@show
def overlapping_operands():
    x, calls = numbers(), []
    calls += lambda: x[1:].add_(x[:-1]), lambda: x[1:].copy_(x[:-1])
    calls += lambda: torch.neg(x[:-1], out=x[1:]), lambda: x.mul_(x[0])
    calls += lambda: x.add_(x[:]), lambda: x[:3].copy_(x[3:]), lambda: x[::2].add_(x[1::2])
    return [error_of(each)[:36] for each in calls]


@show
def products_of_integers():
    x = numbers(4).int().view(2, 2)
    calls = lambda: x @ x, lambda: x[None].bmm(x[None]), lambda: x @ x[0], lambda: x[0] @ x[0]
    return [error_of(each) for each in calls]


@show
def mixing_that_is_allowed():
    return numbers() * torch.tensor(2), numbers()[torch.tensor([1, 2])], numbers()[[0, 5]]


@show
def to_numpy():
    return numbers().numpy()


@show
def no_such_device():
    return torch.ones(1, device="cuda:7")


@show
def generator_of_the_cpu():
    return torch.rand(1, device="cuda", generator=torch.Generator())


@show
def streams():
    side, x = torch.cuda.Stream(priority=-1), numbers()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        inside = torch.cuda.current_stream() == side, torch.cuda.current_stream().priority
        y = x + 1
    torch.cuda.current_stream().wait_stream(side)
    same = torch.cuda.ExternalStream(side.cuda_stream).cuda_stream == side.cuda_stream
    return inside, y, same, torch.cuda.current_stream(), isinstance(side, torch.Stream)


@show
def stream_of_another_thread():
    seen = []
    with torch.cuda.stream(torch.cuda.Stream()):
        thread = threading.Thread(
            target=lambda: seen.append(torch.cuda.current_stream().cuda_stream)
        )
        thread.start()
        thread.join()
    return seen


@show
def events():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    fresh = start.query(), start.cuda_event
    start.record()
    end.record()
    end.synchronize()
    return fresh, end.query(), start.elapsed_time(end) >= 0


@show
def events_without_timing():
    start, end = (torch.cuda.current_stream().record_event() for _ in range(2))
    end.synchronize()
    return start.elapsed_time(end)


@show
def pinned_memory():
    pinned = torch.ones(4).pin_memory()
    back = (pinned.cuda(non_blocking=True) * 2).to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    return (
        pinned.is_pinned(),
        pinned[1:].is_pinned(),
        back.is_pinned(),
        numbers().cpu().is_pinned(),
        back,
    )


@show
def loader_that_pins():
    loader = torch.utils.data.DataLoader(torch.arange(6), batch_size=3, pin_memory=True)
    return [(batch.is_pinned(), batch.cuda(non_blocking=True).sum().item()) for batch in loader]


@show
def what_waits():
    x, index, pinned = numbers(), numbers(2).long(), torch.ones(6).pin_memory()
    mask, calls = x > 2, {}
    calls["item"] = lambda: x[0].item()
    calls["cpu"] = lambda: x.cpu()
    calls["cuda"] = lambda: torch.ones(2).cuda()
    calls["tensor"] = lambda: torch.tensor([1], device="cuda")
    calls["pinned copy"] = lambda: x.copy_(pinned)
    calls["non-blocking copy"] = lambda: x.copy_(pinned, non_blocking=True)
    calls["nonzero"] = lambda: x.nonzero()
    calls["mask"] = lambda: x[mask]
    calls["fill by mask"] = lambda: x.__setitem__(mask, 1)
    calls["index"] = lambda: x[index]
    calls["list"] = lambda: x[[0, 1]]
    calls["set an element"] = lambda: x.__setitem__(0, 1.0)
    calls["set a slice"] = lambda: x.__setitem__(slice(2), 1.0)
    calls["set by index"] = lambda: x.__setitem__(index, 1.0)
    calls["unique"] = lambda: x.unique()
    calls["equal"] = lambda: x.equal(x + 1)
    calls["repeat"] = lambda: index.repeat_interleave(index)
    calls["repeat to a size"] = lambda: index.repeat_interleave(index, output_size=1)
    calls["sum"] = lambda: x.sum()
    calls["scale"] = lambda: x * torch.tensor(2.0)
    calls["multinomial"] = lambda: x.multinomial(1)
    calls["one_hot"] = lambda: torch.nn.functional.one_hot(index, 4)
    square = torch.eye(2, device="cuda")
    for name in "svd", "eigh", "eig", "inv", "cholesky", "qr", "det", "norm":
        calls[name] = lambda name=name: getattr(torch.linalg, name)(square)
    for name in "bincount", "median", "sort", "argwhere":
        calls[name] = getattr(index, name)
    calls["masked_select"] = lambda: x.masked_select(mask)
    calls["masked_scatter"] = lambda: x.masked_scatter(mask, x)
    calls["add by index"] = lambda: x.index_put((index,), square[0], accumulate=True)
    calls["randperm"] = lambda: torch.randperm(4, device="cuda")
    calls["normal"] = lambda: torch.normal(square, square)
    calls["histc"] = lambda: x.histc(2)
    calls["loss"] = lambda: torch.nn.functional.cross_entropy(square, index)
    torch.cuda.set_sync_debug_mode("error")
    waiting = [name for name, call in calls.items() if error_of(call)]
    torch.cuda.set_sync_debug_mode("default")
    return waiting


@show
def graphs():
    x, graph = numbers(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        is_capturing = torch.cuda.is_current_stream_capturing()
        x += 1
        y = (x * 2).sum()
    before = x.tolist()
    sums = []
    for _ in range(2):
        graph.replay()
        sums.append(y.item())
    return is_capturing, before, sums


@show
def graphed_module():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(6, 2).cuda(), numbers().requires_grad_()
    graphed = torch.cuda.make_graphed_callables(
        layer, (torch.ones(6, device="cuda", requires_grad=True),)
    )
    graphed(x).sum().backward()
    return layer.weight.grad[0], x.grad.mul(100).round().tolist()


@show
def wait_during_capture():
    x = numbers()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()
