"""Two ranks under each trainer: `python -m tests.training.trainers FOLDER`.

The recipes are those of docs/pytorch.md. Each rank saves the ids that it saw and the warnings that
it got. The ranks are forked after the imports, which take most of the time.
"""

import json
import logging
import multiprocessing
import os
import sys
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.adapters.samples import Row
from typedrecord.torch import RecordDataset

WAYS = {"global": {"global_shuffle": True}, "buffer": {"shuffle_buffer": 16, "interleave": 2}}


class Rank(logging.Handler):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.case = ""
        self.seen = defaultdict(lambda: defaultdict(list))
        self.warnings = defaultdict(list)
        logging.getLogger("typedrecord").addHandler(self)

    def emit(self, record):
        self.warnings[self.case].append(record.getMessage())

    def loader(self, case, way="global", workers=2, kind=DataLoader, **options):
        self.case = case
        options = {"batch_size": 5, "seed": 0, "even_batches": True, **WAYS[way], **options}
        dataset = RecordDataset(self.folder / "rows", Row, **options)
        if not workers:
            return kind(dataset, None)
        forking = {"persistent_workers": True, "multiprocessing_context": "fork"}
        return kind(dataset, None, num_workers=workers, **forking)

    def loss(self, network, epoch, batch):
        """Its backward pass waits for the other rank."""
        self.seen[self.case][epoch].append(batch["id"].tolist())
        return network(batch["id"].float()[:, None]).mean()


def plain_ddp(rank):
    for way in WAYS:
        loader, network = rank.loader(f"ddp {way}", way), torch.nn.Linear(1, 1)
        network = DistributedDataParallel(network)
        for epoch in range(2):
            loader.dataset.set_epoch(epoch)
            for batch in loader:
                rank.loss(network, epoch, batch).backward()
    rank.loader("seeds differ", seed=dist.get_rank())


class Module(lightning.LightningModule):
    def __init__(self, rank, loader, hook):
        super().__init__()
        self.network = torch.nn.Linear(1, 1)
        self.rank, self.loader, self.hook = rank, loader, hook

    def train_dataloader(self):
        if self.hook == "train_dataloader":
            self.loader.dataset.set_epoch(self.trainer.current_epoch)
        return self.loader

    def on_train_epoch_start(self):
        if self.hook == "on_train_epoch_start":
            self.loader.dataset.set_epoch(self.trainer.current_epoch)

    def training_step(self, batch):
        return self.rank.loss(self.network, self.current_epoch, batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def under_lightning(rank):
    def fit(loader, *callbacks, checkpoint=None, hook="train_dataloader"):
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            max_epochs=2,
            reload_dataloaders_every_n_epochs=int(hook == "train_dataloader"),
            callbacks=list(callbacks),
            logger=False,
            enable_checkpointing=bool(callbacks),
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        path = checkpoint and rank.folder / f"{checkpoint}.ckpt"
        trainer.fit(Module(rank, loader, hook), ckpt_path=path)

    def saving(name, **when):
        return ModelCheckpoint(rank.folder, name, save_top_k=-1, **when)

    fit(rank.loader("lightning global"), saving("plain-{epoch}"))
    fit(rank.loader("lightning buffer", "buffer"))
    fit(rank.loader("lightning resumed"), checkpoint="plain-epoch=0")
    late = {"checkpoint": "plain-epoch=0", "hook": "on_train_epoch_start"}
    fit(rank.loader("lightning late", workers=0), **late)
    fit(rank.loader("lightning with no hook", workers=0), hook=None)
    fit(rank.loader("lightning with the other hook"), hook="on_train_epoch_start")
    stateful = {"kind": StatefulDataLoader}
    savers = saving("stateful-{epoch}"), saving("stateful-{step}", every_n_train_steps=3)
    fit(rank.loader("lightning stateful", **stateful), *savers)
    fit(rank.loader("lightning mid-epoch", **stateful), checkpoint="stateful-step=3")
    fit(rank.loader("lightning stateful resumed", **stateful), checkpoint="stateful-epoch=0")


def under_accelerate(rank):
    accelerator = Accelerator(cpu=True)
    network = accelerator.prepare(torch.nn.Linear(1, 1))

    def train(loader, set_epoch, epochs=(0, 1)):
        for epoch in epochs:
            set_epoch(epoch)
            for batch in loader:
                accelerator.backward(rank.loss(network, epoch, batch))

    shard = (accelerator.process_index, accelerator.num_processes)
    for way in WAYS:
        loader = rank.loader(f"accelerate {way}", way, shard=shard)
        train(loader, loader.dataset.set_epoch)
    whole = {"shard": (0, 1), "workers": 0, "drop_remainder": True}
    loader = accelerator.prepare(rank.loader("accelerate prepared", **whole))
    train(loader, loader.set_epoch)
    loader = accelerator.prepare(rank.loader("accelerate with a start", **whole))
    train(loader, lambda epoch: loader.dataset.set_epoch(epoch, start=40), [0])
    loader = accelerator.prepare(rank.loader("accelerate overwrites", **whole))
    train(loader, loader.dataset.set_epoch, [1])
    rank.loader("accelerate with no shard")


def run_rank(folder, number):
    place = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    # The group meets in a file, so nothing listens at this address. The trainers only ask for one.
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
    os.environ.update({name: str(value) for name, value in (place | address).items()})
    store = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", store, timedelta(minutes=2), world_size=2, rank=number)
    rank = Rank(folder)
    for trainer in (plain_ddp, under_lightning, under_accelerate):
        trainer(rank)
    dist.barrier()
    (folder / f"{number}.json").write_text(json.dumps([rank.seen, rank.warnings]))


if __name__ == "__main__":
    start = multiprocessing.get_context("fork").Process
    processes = [start(target=run_rank, args=(Path(sys.argv[1]), number)) for number in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
