"""Setting up the feed before the run, so that whatever is wrong with it shows then."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lar import Finding, Option, Run, UsageError, hookimpl
from lar.files import MODEL_SUFFIXES
from lar.flags import HeldItems, split_pairs
from lar.flags import path as parse_path
from lar.inputs.samples import HeldSamples, open_samples
from lar.tensors import named_paths
from lar.tensors.formats import ADVICE
from lar.tensors.read import open_arrays
from lar.tensors.stored import HeldArray, StoredArray
from lar_plugins.data.feeds.batches import Batches
from lar_plugins.data.feeds.binaries import Sorter, list_binaries
from lar_plugins.data.feeds.sentences import TextSource, TokenSource, text_port
from lar_plugins.data.feeds.sources import ArraySource, ItemSource, SampleReader, SampleSource


class Feeds(Option):
    def lar_configure(self, run: Run) -> None:
        run.inputs.repeats_feed = run.flags["feed_repeat"]
        if run.flags["text_pairs"] and not run.flags["text"]:
            raise UsageError("--text_pairs does nothing without --text")
        texts = split_pairs(run.flags["text"], ["input_ids"])
        run.inputs.text_files = [parse_path(os.fspath(given)) for _, given in texts]
        self._binaries = list_binaries(run.flags["binaries"])
        named = named_paths([*run.flags["feed"], *run.flags["text"]])
        for path in (*named, *filter(self._binaries.get, self._binaries)):
            run.protect(path)
        beside = run.model.path.parent
        run.model.supplements.data_files = {
            path.name: path
            for path in self._binaries
            if path.is_file()
            and path.parent != beside
            and path.suffix.lower() not in (*MODEL_SUFFIXES, ".npy", ".npz")
        }

    # First, as no plugin may read the graph before the weights of --binaries are in it.
    @hookimpl(tryfirst=True)
    def lar_after_load(self, run: Run) -> None:
        self._reader = SampleReader(run)
        ports = self._reader.ports
        sources = [source for pair in split_pairs(run.flags["feed"], ports) for source in self._open(*pair)]
        if not run.inputs.scores_text:
            sources += (self._open_text(run, *pair) for pair in split_pairs(run.flags["text"], ports))
        if self._binaries:
            found = Sorter(run, self._binaries)
            found.sort()
            for origin in found.origins.values():
                run.protect(Path(origin))
            run.model.supplements.weights = found.weights
            run.inputs.sets = [values | found.inputs for values in run.inputs.sets]
            run.inputs.origins |= {name: found.origins[name] for name in found.inputs}
            sources += (s for n, given in found.feeds.items() for s in self._open(n, given, found.origins[n]))
        if sources:
            _start(run, sources)

    def lar_before_outspec(self, run: Run) -> None:
        if run.flags["feed_repeat"] and not (run.feed or self._binaries):
            raise UsageError("--feed_repeat does nothing without --feed")

    def _open_text(self, run: Run, name: str | None, given: Any) -> ItemSource:
        reader, path = self._reader, parse_path(os.fspath(given))
        if name is not None and name not in reader.ports:
            raise reader.unknown(name, " for --text")
        if not path.exists():
            raise UsageError(f"--text: no such file: {path}", "It takes a file with a line for each item.")
        ports = {name: reader.sized(reader.ports[name]) for name in (*reader.required, name) if name}
        port = text_port(name, ports, path)
        if port.dtype and port.dtype.kind == "string":
            return TextSource(path, port, reader.note)
        preprocessing = run.inputs.preprocessing
        return TokenSource(path, port, ports, preprocessing, reader.note, has_pairs=run.flags["text_pairs"])

    def _open(self, name: str | None, given: Any, label: str = "the given array") -> Iterator[ItemSource]:
        reader = self._reader
        if name is not None and name not in reader.ports:
            raise reader.unknown(name, " to feed")
        if isinstance(given, HeldItems):
            yield SampleSource(HeldSamples(given, name, reader), reader)
        elif not isinstance(given, str | os.PathLike):
            array = given if isinstance(given, StoredArray) else HeldArray(np.asarray(given), label)
            yield ArraySource(array, reader.port(name, label), label, reader.note)
        elif not (path := parse_path(os.fspath(given))).exists():
            if name is None and (prefix := os.fspath(given).rpartition(":")[0]):
                raise reader.unknown(prefix, " to feed")
            raise UsageError(f"--feed: no such file: {path}")
        elif samples := open_samples(path, name, reader, "input"):
            yield SampleSource(samples, reader)
        elif arrays := open_arrays(reader, path, name):
            for key, array in arrays.items():
                yield ArraySource(array, reader.ports[key], array.label, reader.note)
        else:
            raise UsageError(
                "--feed takes a .npy, a .npz, a .safetensors, a table, Polygraphy's inputs or a folder, "
                f"and {path} is none",
                ADVICE.get(path.suffix.lower(), "--input takes one value."),
            )


def _start(run: Run, sources: Sequence[ItemSource]) -> None:
    for source in sources:
        for name, origin in source.origins.items():
            if earlier := run.inputs.origins.get(name):
                raise UsageError(f"{name} is given twice: by {earlier} and by {source.label}")
            run.inputs.origins[name] = origin
    feed = Batches(sources, run.inputs.batch_size, repeats=run.flags["feed_repeat"])
    run.cleanup.callback(feed.close)
    run.feed = feed
    folders = [source for source in sources if isinstance(source, SampleSource)]
    for one, other in itertools.pairwise(folders):
        if one.stems != other.stems and set(one.stems) & set(other.stems):
            message = f"{one.label} and {other.label} are paired by order, but only some of their names agree"
            run.add_finding(Finding("feed", "warning", message))
    described = [{"source": s.label, "inputs": list(s.origins), "items": s.length} for s in sources]
    run.report["feed"] = {"sources": described}
