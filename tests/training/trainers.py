"""Two ranks under each trainer: `python -m tests.training.trainers FOLDER`.

The recipes are those of docs/pytorch.md. For each case, each rank saves the ids that it saw, its
warnings and any ValueError. The ranks are forked after the imports, which take most of the time.
"""

import json
import logging
import multiprocessing
import os
import sys
import traceback
from collections import defaultdict
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import ChainDataset, DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.adapters.samples import Row
from typedrecord.torch import RecordDataset, collate

WAYS = {"global": {"global_shuffle": True}, "buffer": {"shuffle_buffer": 16, "interleave": 2}}
WORKERS = (0, 2)


class Rank(logging.Handler):
    def __init__(self, folder, number):
        super().__init__()
        self.folder, self.number = folder, number
        self.files = sorted((folder / "rows").iterdir())
        self.cases = {}
        logging.getLogger("typedrecord").addHandler(self)

    def emit(self, record):
        self.found["warnings"].append(record.getMessage())

    @contextmanager
    def case(self, name):
        self.found = self.cases[name] = {"seen": defaultdict(list), "warnings": [], "error": None}
        try:
            yield
        except ValueError as error:
            self.found["error"] = str(error)
            # Left to the garbage collector, a failed loader takes seconds to end its workers.
            for frame, _ in traceback.walk_tb(error.__traceback__):
                if frame.f_code.co_name == "_process_data":
                    frame.f_locals["self"]._shutdown_workers()
        dist.barrier()

    def dataset(self, way="global", files=None, **options):
        options = {"batch_size": 5, "seed": 0, "even_batches": True, **WAYS[way], **options}
        return RecordDataset(files or self.files, Row, **options)

    def read(self, loader, epoch=0):
        """No step waits for the other rank, which may have been refused."""
        self.found["seen"][epoch] += [batch["id"].tolist() for batch in loader]

    def loss(self, network, epoch, batch):
        """Its backward pass waits for the other rank."""
        self.read([batch], epoch)
        return network(batch["id"].float()[:, None]).mean()


def loader_of(dataset, workers=0, size=None, kind=DataLoader, method="fork", **options):
    if workers:
        options |= {"persistent_workers": True, "multiprocessing_context": method}
    return kind(dataset, size, num_workers=workers, collate_fn=size and collate, **options)


def before_the_group(rank):
    """Returns the rest of these cases, which never call `set_epoch`."""
    turned = rank.files[rank.number :] + rank.files[: rank.number]
    loaders = {"early 2": loader_of(rank.dataset(), 2)}
    for workers in WORKERS:
        loaders[f"early, other order {workers}"] = loader_of(rank.dataset(files=turned), workers)

    def read_all():
        for name, loader in reversed(loaders.items()):
            with rank.case(name):
                rank.read(loader)

    return read_all


def plain_ddp(rank):
    network = DistributedDataParallel(torch.nn.Linear(1, 1))
    for way in WAYS:
        for workers in WORKERS:
            with rank.case(f"ddp {way} {workers}"):
                loader = loader_of(rank.dataset(way), workers)
                for epoch in range(2):
                    loader.dataset.set_epoch(epoch)
                    for batch in loader:
                        rank.loss(network, epoch, batch).backward()


def ranks_that_differ(rank):
    number, files = rank.number, rank.files
    turned, own = files[number:] + files[:number], files[number::2]
    uneven = {"way": "buffer", "even_batches": False}
    for name, options in {
        "seed": {"seed": number},
        "order": {"files": turned},
        "order, with shard": {"files": turned, "shard": (number, 2)},
        "shard": {"shard": (0, 2)},
        "own files": {"files": own},
        "contents": {"files": rank.folder / f"twin-{number}"},
        "batch_size": {"batch_size": 5 + number},
        "even_batches": {"even_batches": number},
        "global_shuffle": {"global_shuffle": number},
        "shuffle_buffer": {"way": "buffer", "shuffle_buffer": number},
        "sorted": {"files": sorted(turned)},
        "own files, whole": {"files": own, "shard": (0, 1)},
        "folder": {"files": rank.folder / ("moved" if number else "rows")},
        "buffers": uneven
        | {"seed": number, "batch_size": 5 + number, "shuffle_buffer": 3 + number},
    }.items():
        with rank.case(name):
            rank.read(rank.dataset(**options))
    for name, (epoch, start) in {"epoch": (number, 0), "start": (0, 10 * number)}.items():
        dataset = rank.dataset()
        with rank.case(name):
            dataset.set_epoch(epoch, start=start)
        with rank.case(f"same {name}"):
            for same in (0, 1):
                dataset.set_epoch(same)
                rank.read(dataset, same)
    for name, epoch in {"states": number, "same states": 1}.items():
        saved, dataset = rank.dataset(shard=(0, 1)), rank.dataset()
        saved.set_epoch(epoch)
        with rank.case(name):
            dataset.load_state_dict(saved.state_dict())
            rank.read(dataset if name == "same states" else [])
    for workers in WORKERS:
        dataset = rank.dataset()
        loader = DataLoader(dataset, None, num_workers=workers)
        with rank.case(f"before the missed epoch {workers}"):
            rank.read(loader)
            if not number:
                dataset.set_epoch(1)
        with rank.case(f"missed epoch {workers}"):
            rank.read(loader)
        with rank.case(f"no missed epoch {workers}"):
            dataset.set_epoch(1)
            rank.read(loader)
    with rank.case("one rank alone, whole"):
        if number:
            rank.read(rank.dataset(shard=(0, 1)))
    with rank.case("after one rank alone"):
        rank.read(rank.dataset())


def one_rank_alone(rank):
    with rank.case("one rank alone"):
        if rank.number:
            rank.read(rank.dataset())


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
    def fit(name, loader, *callbacks, checkpoint=None, hook="train_dataloader"):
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
        with rank.case(f"lightning {name}"):
            trainer.fit(Module(rank, loader, hook), ckpt_path=path)

    def saving(name, **when):
        return ModelCheckpoint(rank.folder, name, save_top_k=-1, **when)

    def loader(workers=2, way="global", **options):
        return loader_of(rank.dataset(way), workers, **options)

    for workers in WORKERS:
        saved, other_hook = f"plain-{workers}-epoch=0", "on_train_epoch_start"
        fit(f"global {workers}", loader(workers), saving(f"plain-{workers}-{{epoch}}"))
        fit(f"buffer {workers}", loader(workers, "buffer"))
        fit(f"late {workers}", loader(workers), checkpoint=saved, hook=other_hook)
        fit(f"resumed {workers}", loader(workers), checkpoint=saved)
    fit("with no hook", loader(0), hook=None)
    fit("with the other hook", loader(), hook="on_train_epoch_start")
    fit("batching in workers", loader_of(rank.dataset("buffer", batch_size=None), 2, 7))
    stateful = partial(loader, kind=StatefulDataLoader)
    savers = saving("stateful-{epoch}"), saving("stateful-{step}", every_n_train_steps=3)
    fit("stateful", stateful(), *savers)
    fit("mid-epoch", stateful(), checkpoint="stateful-step=3")
    fit("stateful resumed", stateful(), checkpoint="stateful-epoch=0")


def under_accelerate(rank):
    accelerator = Accelerator(cpu=True)
    network, prepare = accelerator.prepare(torch.nn.Linear(1, 1)), accelerator.prepare

    def train(name, loader, set_epoch=None, epochs=(0, 1)):
        with rank.case(f"accelerate {name}"):
            for epoch in epochs:
                (set_epoch or loader.dataset.set_epoch)(epoch)
                for batch in loader:
                    accelerator.backward(rank.loss(network, epoch, batch))

    def sliced(dataset, workers, method="fork"):
        return prepare_data_loader(
            loader_of(dataset, workers, 3, method=method, drop_last=True), dispatch_batches=False
        )

    whole = partial(rank.dataset, shard=(0, 1), drop_remainder=True)
    records = partial(rank.dataset, batch_size=None)
    for workers in WORKERS:
        for way in WAYS:
            train(f"{way} {workers}", loader_of(rank.dataset(way), workers))
        train(f"twice {workers}", prepare(loader_of(rank.dataset(), workers)))
        divided = rank.dataset(shard=(rank.number, 2))
        train(f"twice, with shard {workers}", prepare(loader_of(divided, workers)))
        loader = prepare(loader_of(whole(), workers))
        train(f"prepared {workers}", loader, loader.set_epoch)
        for name, dataset in {
            "sliced": records(shard=(0, 1)),
            "sliced twice": records(),
            "sliced twice, wrapped": ChainDataset([records()]),
            "sliced, no seed": records("buffer", shard=(0, 1), seed=None),
        }.items():
            with rank.case(f"accelerate {name} {workers}"):
                rank.read(sliced(dataset, workers))
    with rank.case("accelerate twice, wrapped and spawned"):
        rank.read(prepare(loader_of(ChainDataset([rank.dataset()]), 2, method="spawn")))
    with rank.case("accelerate sliced, seeds differ"):
        rank.read(sliced(records("buffer", shard=(0, 1), seed=rank.number), 0))
    with rank.case("accelerate skipping"):
        rank.read(skip_first_batches(loader_of(rank.dataset()), 2))
    loader = prepare(loader_of(whole()))
    train("with a start", loader, partial(loader.dataset.set_epoch, start=40), [0])
    loader = prepare(loader_of(whole()))
    train("overwrites", loader, epochs=[1])
    train("told the epoch too", loader, loader.set_epoch, [1])


def run_rank(folder, number):
    place = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    # The group meets in a file, so nothing listens at this address. The trainers only ask for one.
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
    os.environ.update({name: str(value) for name, value in (place | address).items()})
    rank = Rank(folder, number)
    read_early_datasets = before_the_group(rank)
    store = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", store, timedelta(minutes=2), world_size=2, rank=number)
    read_early_datasets()
    for cases in (plain_ddp, ranks_that_differ, under_lightning, under_accelerate, one_rank_alone):
        cases(rank)
    (folder / f"{number}.json").write_text(json.dumps(rank.cases))


if __name__ == "__main__":
    start = multiprocessing.get_context("fork").Process
    processes = [start(target=run_rank, args=(Path(sys.argv[1]), number)) for number in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
