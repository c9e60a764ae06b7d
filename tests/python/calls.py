"""Calls of torch.distributed, each of which gives the tensors that it has filled."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp

NUMBERS = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.uint8]
ROWS, COLUMNS = 3, 5


@dataclass
class Job:
    """One rank's part in a group, on one backend."""

    device: str
    group: ProcessGroup

    @property
    def rank(self) -> int:
        return self.group.rank()

    @property
    def ranks(self) -> int:
        return self.group.size()

    def data(self, rows: int = ROWS, dtype: torch.dtype = torch.float32, salt: int = 0) -> Tensor:
        """Differs by rank and position, and is so small that every type's sums are exact."""
        generator = torch.Generator().manual_seed(1000 * salt + dist.get_rank())
        least = -15 if dtype.is_signed else 0
        values = torch.randint(least, 16, (rows, COLUMNS), generator=generator)
        return values.to(dtype).to(self.device)

    def blank(self, rows: int = ROWS, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.full((rows, COLUMNS), 99, dtype=dtype, device=self.device)

    def parts(self) -> list[Tensor]:
        return [self.data(salt=peer) for peer in range(self.ranks)]

    def blanks(self) -> list[Tensor]:
        return [self.blank() for _ in range(self.ranks)]


Call = Callable[[Job], list[Tensor]]
CALLS: list[Call] = []


def listed(call: Call) -> Call:
    CALLS.append(call)
    return call


@listed
def all_reduce(job: Job) -> list[Tensor]:
    results = [job.data(dtype=dtype) for dtype in NUMBERS]
    for tensor in results:
        dist.all_reduce(tensor, group=job.group)
    for op in (ReduceOp.MAX, ReduceOp.MIN, ReduceOp.PRODUCT):
        results.append(job.data(dtype=torch.int32))
        dist.all_reduce(results[-1], op, job.group)
    return results


@listed
def average(job: Job) -> list[Tensor]:
    results = [job.data(dtype=dtype) for dtype in NUMBERS if dtype.is_floating_point]
    for tensor in results:
        dist.all_reduce(tensor, ReduceOp.AVG, job.group)
    results.append(job.blank())
    dist.reduce_scatter_tensor(results[-1], job.data(job.ranks * ROWS), ReduceOp.AVG, job.group)
    return results


@listed
def broadcast(job: Job) -> list[Tensor]:
    results = [job.data(dtype=dtype) for dtype in (torch.float64, torch.int8, torch.bool)]
    for tensor in results:
        dist.broadcast(tensor, group=job.group, group_src=job.ranks - 1)
    return results


@listed
def reduce(job: Job) -> list[Tensor]:
    tensor = job.data()
    dist.reduce(tensor, group=job.group, group_dst=job.ranks - 1)
    return [tensor] if job.rank == job.ranks - 1 else []


@listed
def all_gather(job: Job) -> list[Tensor]:
    whole, parts = job.blank(job.ranks * ROWS), job.blanks()
    dist.all_gather_into_tensor(whole, job.data(), job.group)
    dist.all_gather(parts, job.data(salt=1), job.group)
    return [whole, *parts]


@listed
def all_gather_uneven(job: Job) -> list[Tensor]:
    parts = [job.blank(peer + 1) for peer in range(job.ranks)]
    own = job.data(job.rank + 1)
    if job.device == "cpu":
        # Gloo gathers only equal parts.
        parts[job.rank] = own
        for peer, part in enumerate(parts):
            dist.broadcast(part, group=job.group, group_src=peer)
    else:
        dist.all_gather(parts, own, job.group)
    return parts


@listed
def reduce_scatter(job: Job) -> list[Tensor]:
    of_tensor, of_list, uneven = job.blank(), job.blank(), job.blank(job.rank + 1)
    dist.reduce_scatter_tensor(of_tensor, job.data(job.ranks * ROWS), group=job.group)
    dist.reduce_scatter(of_list, job.parts(), group=job.group)
    parts = [job.data(peer + 1, salt=peer) for peer in range(job.ranks)]
    dist.reduce_scatter(uneven, parts, group=job.group)
    return [of_tensor, of_list, uneven]


@listed
def all_to_all(job: Job) -> list[Tensor]:
    even, parts = job.blank(job.ranks * ROWS), job.blanks()
    dist.all_to_all_single(even, job.data(job.ranks * ROWS), group=job.group)
    sent = [(job.rank + 2 * peer) % 3 for peer in range(job.ranks)]
    received = [(peer + 2 * job.rank) % 3 for peer in range(job.ranks)]
    uneven = job.blank(sum(received))
    dist.all_to_all_single(uneven, job.data(sum(sent)), received, sent, job.group)
    dist.all_to_all(parts, job.parts(), job.group)
    return [even, uneven, *parts]


@listed
def scatter_and_gather(job: Job) -> list[Tensor]:
    root = job.ranks - 1
    own, parts = job.blank(), job.blanks() if job.rank == root else None
    dist.scatter(own, job.parts() if parts else None, group=job.group, group_src=root)
    dist.gather(job.data(), parts, dist.get_global_rank(job.group, root), job.group)
    return [own, *(parts or [])]


@listed
def send_and_receive(job: Job) -> list[Tensor]:
    results, peer = [job.blank(), job.blank()], job.rank ^ 1
    if peer >= job.ranks:
        return []
    for turn in range(2):
        if job.rank % 2 == turn:
            dist.send(job.data(), group=job.group, group_dst=peer)
            work = dist.isend(job.data(salt=1), group=job.group, group_dst=peer)
        else:
            dist.recv(results[0], group=job.group, group_src=peer)
            work = dist.irecv(results[1], group=job.group, group_src=peer)
        assert work is not None
        work.wait()
    return results


@listed
def ring(job: Job) -> list[Tensor]:
    result, after, before = job.blank(), (job.rank + 1) % job.ranks, (job.rank - 1) % job.ranks
    batch = [
        dist.P2POp(dist.isend, job.data(), group=job.group, group_peer=after),
        dist.P2POp(dist.irecv, result, group=job.group, group_peer=before),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    return [result]


@listed
def in_stream_order(job: Job) -> list[Tensor]:
    """The host waits for nothing here, so only events order the kernels and the collectives."""
    first, second, whole = job.data(), job.data(salt=1), job.blank(job.ranks * ROWS)
    works = [dist.all_reduce(it, group=job.group, async_op=True) for it in (first, second)]
    for work in reversed(works):
        work.wait()
    second.mul_(first).div_(4)
    dist.all_gather_into_tensor(whole, second, job.group, async_op=True).wait()
    copy = whole.t().contiguous()
    whole.zero_()
    dist.barrier(job.group)
    return [first, copy, whole]


@listed
def objects(job: Job) -> list[Tensor]:
    gathered: list[list[int]] = [[] for _ in range(job.ranks)]
    dist.all_gather_object(gathered, list(range(job.rank + 1)), job.group)
    shared = [[job.rank] * 3, [7]]
    dist.broadcast_object_list(shared, group=job.group, group_src=job.ranks - 1)
    return [torch.tensor(numbers) for numbers in gathered + shared]


@listed
def kernels(job: Job) -> list[Tensor]:
    """No collective: these are held against PyTorch's own kernels."""
    source = job.data(4).mul_(1.37)
    results = [source.to(dtype) for dtype in (*NUMBERS[:-1], torch.bool, torch.float32)]
    results += [it.clone().div_(3) for it in results[:3]]
    results.append(job.data(dtype=torch.int64).div_(4, rounding_mode="trunc"))
    results.append(torch.cat([source[:, ::2], source.t()[:4]], dim=1))
    results.append(torch.nn.functional.pad(source, (1, 2, 0, 1), value=-2.5))
    results.append(job.blank(4))
    results[-1][1:, ::2].copy_(source[0, 2:])
    results[-1][0, 1:3].fill_(source[3, 4])
    results.append(torch.ones(2, 3, dtype=torch.int32, device=job.device))
    results += [job.data()[:, 1::2].sum(), job.data(dtype=torch.int32).sum()]
    results += [source + source[1], source + 2, source.clone().add_(source[0]).add_(0.1)]
    pinned = source.cpu() if job.device == "cpu" else source.cpu().pin_memory()
    return [*results, pinned.to(job.device, non_blocking=True), source[1:] > source[0]]
