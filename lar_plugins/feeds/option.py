"""Setting up the feed before the run, so that whatever is wrong with it shows then."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lar import Finding, Option, Run, UsageError, hookimpl, text
from lar.files import MODEL_SUFFIXES
from lar.flags import path as parse_path
from lar.flags import split_pairs
from lar.tensors import named_paths, named_values
from lar_plugins.feeds.batches import Batches
from lar_plugins.feeds.binaries import Sorter, list_binaries
from lar_plugins.feeds.sources import ArraySource, FolderSource, SampleReader, Source


class Feeds(Option):
    @hookimpl(tryfirst=True)
    def lar_before_load(self, run: Run) -> None:
        self._binaries = list_binaries(run.flags["binaries"])
        for path in (*named_paths(run.flags["feed"]), *filter(self._binaries.get, self._binaries)):
            run.protect(path)
        beside = run.model.path.parent
        run.model.supplements.data_files = {
            path.name: path
            for path in self._binaries
            if path.is_file()
            and path.parent != beside
            and path.suffix.lower() not in (*MODEL_SUFFIXES, ".npy", ".npz")
        }

    @hookimpl(tryfirst=True)
    def lar_after_load(self, run: Run) -> None:
        signature = run.model.signature
        ports = {port.name: port for port in (*signature.inputs, *signature.defaults)}
        self._reader = SampleReader(ports, [port.name for port in signature.inputs], run.note)
        sources = [
            s for name, given in split_pairs(run.flags["feed"], ports) for s in self._open(name, given)
        ]
        if self._binaries:
            found = Sorter(run, self._binaries).sort()
            for origin in found.origins.values():
                run.protect(Path(origin))
            run.model.supplements.weights = found.weights
            run.input_sets = [values | found.inputs for values in run.input_sets]
            run.origins |= {name: found.origins[name] for name in found.inputs}
            sources += (s for n, given in found.feeds.items() for s in self._open(n, given, found.origins[n]))
        if sources:
            _start(run, sources)

    @hookimpl(tryfirst=True)
    def lar_after_run(self, run: Run) -> None:
        done = run.first_iteration + len(run.latencies_ns)
        if run.feed and not run.stopped and done < min(run.iterations, run.feed.iterations):
            share = f"{done:,} of {text.count(run.iterations, 'iteration')}"
            message = f"--max_time ended the run after {share}, so the rest of the feed is not checked"
            run.add_finding(Finding("feed", "warning", message))

    def _open(self, name: str | None, given: Any, label: str = "the given array") -> Iterator[Source]:
        reader = self._reader
        if name is not None and name not in reader.ports:
            raise reader.unknown(name, " to feed")
        if not isinstance(given, str | os.PathLike):
            yield ArraySource(np.asarray(given), reader.port(name, label), label, reader.tell)
        elif (path := parse_path(os.fspath(given))).is_dir():
            yield FolderSource(path, name, reader)
        elif not path.exists():
            if name is None and (prefix := os.fspath(given).rpartition(":")[0]):
                raise reader.unknown(prefix, " to feed")
            raise UsageError(f"--feed: no such file: {path}")
        elif path.suffix.lower() == ".npy":
            yield ArraySource(path, reader.port(name, path), str(path), reader.tell)
        elif path.suffix.lower() == ".npz":
            for key, array in reader.by_name(named_values(path, reader.ports), name, path).items():
                yield ArraySource(array, reader.ports[key], f"{key} in {path}", reader.tell)
        else:
            raise UsageError(
                f"--feed takes a .npy, a .npz or a folder, and {path} is none", "--input takes one value."
            )


def _start(run: Run, sources: Sequence[Source]) -> None:
    for source in sources:
        for name, origin in source.origins.items():
            if name in run.origins:
                raise UsageError(f"{name} is given twice: by {run.origins[name]} and by {source.label}")
            run.origins[name] = origin
    feed = Batches(sources, run.flags.get("batch_size"), repeats=run.flags["feed_repeat"])
    run.cleanup.callback(feed.close)
    run.feed = feed
    folders = [source for source in sources if isinstance(source, FolderSource)]
    for one, other in itertools.pairwise(folders):
        if one.stems != other.stems and set(one.stems) & set(other.stems):
            message = f"{one.label} and {other.label} are paired by order, but only some of their names agree"
            run.add_finding(Finding("feed", "warning", message))
    items, enough = text.count(feed.length, "item"), text.count(feed.iterations, "iteration")
    if run.iterations > feed.iterations and not run.flags["feed_repeat"]:
        raise UsageError(
            f"--iter {run.iterations} is more than the feed has: {items}, for {enough}",
            "With --feed_repeat, it starts again.",
        )
    first = feed.read(0)
    run.input_sets = [values | first for values in run.input_sets]
    if run.iterations >= feed.iterations and len(feed.locate(feed.iterations - 1)[0]) < len(
        feed.locate(0)[0]
    ):
        feed.read(feed.iterations - 1)  # A model of a fixed batch size refuses a short one.
    if run.iterations < feed.iterations:
        run.note(f"--iter {run.iterations} takes only {feed.locate(run.iterations - 1)[0].stop:,} of {items}")
    run.report["feed"] = {
        "items": feed.length,
        "iterations": feed.iterations,
        "sources": [{"source": s.label, "inputs": list(s.origins), "items": s.length} for s in sources],
    }
