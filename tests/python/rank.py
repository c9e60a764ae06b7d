"""One rank under torchrun. Usage: rank.py compare|skip|compute"""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
import torch_npu

from calls import CALLS, Job

PATIENCE = timedelta(seconds=120)


def say(line: str) -> None:
    """One write, so that the ranks' lines do not mix."""
    os.write(1, f"{line}\n".encode())


def own_group(backend: str, groups: list[list[int]]) -> dist.ProcessGroup:
    made = [dist.new_group(ranks, PATIENCE, backend) for ranks in groups]
    own = next(it for it, ranks in zip(made, groups, strict=True) if dist.get_rank() in ranks)
    assert isinstance(own, dist.ProcessGroup)
    return own


def compare() -> None:
    """Makes every call on both backends: in the world, and then in groups of unequal size."""
    world, everyone = dist.group.WORLD, list(range(dist.get_world_size()))
    assert world is not None
    pairs = [(world, own_group("gloo", [everyone]))]
    if len(everyone) > 4:
        groups = [everyone[1::3], [rank for rank in everyone if rank % 3 != 1]]
        pairs.append((own_group("hccl", groups), own_group("gloo", groups)))
    for hccl, gloo in pairs:
        for call in CALLS:
            found = [tensor.cpu() for tensor in call(Job("npu", hccl))]
            expected = call(Job("cpu", gloo))
            for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
                is_same = ours.dtype == theirs.dtype and torch.equal(ours, theirs)
                assert is_same, f"{call.__name__}, result {index}: {ours}, but Gloo has {theirs}"
    say(f"{len(pairs) * len(CALLS)} calls agree")


def skip() -> None:
    """The last rank leaves out the second all-reduce."""
    tensor = torch.ones(4).to("npu")
    dist.all_reduce(tensor)
    if dist.get_rank() != dist.get_world_size() - 1:
        dist.all_reduce(tensor)
    dist.broadcast(tensor, 0)
    say(f"passed with {tensor.cpu()}")


def compute() -> None:
    say(f"passed with {torch.ones(4, device='npu').sin().cpu()}")


if __name__ == "__main__":
    torch_npu.npu.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("hccl", timeout=PATIENCE)
    {"compare": compare, "skip": skip, "compute": compute}[sys.argv[1]]()
    dist.destroy_process_group()
