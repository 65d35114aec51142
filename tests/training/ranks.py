"""One rank of a run that saves every ten steps. It prints each step's examples over all ranks."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from lengthwise.dataset import Loader

path, folder, (count, rank, killed_at) = sys.argv[1], Path(sys.argv[2]), map(int, sys.argv[3:])
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
dist.init_process_group("gloo", f"file://{folder}/group-{count}", rank=rank, world_size=count)
checkpoint = folder / "checkpoint.pt"
saved = torch.load(checkpoint) if checkpoint.exists() else {}
loader = Loader(path, batch_size=12 // count, shard=(rank, count), state=saved.get("data"))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(len(loader.vocabulary()), 2))
if saved:
    model.load_state_dict(saved["model"])
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step, batch in enumerate(loader, 1):
    optimizer.zero_grad()
    model(torch.as_tensor(batch["text_ids"])).square().mean().backward()
    optimizer.step()
    seen = [None] * count
    dist.all_gather_object(seen, batch["n"][batch["row_mask"]].tolist())
    print(json.dumps(sorted(n for each in seen for n in each)), flush=True)
    if step % 10 == 0 and rank == 0:
        torch.save({"data": loader.state_dict(), "model": model.state_dict()}, checkpoint)
    if step == killed_at:
        os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
