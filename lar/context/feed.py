"""A data set that gives each iteration its own inputs, and reading one that may be faulty."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from lar import text
from lar.errors import Fault, LarError, explain
from lar.onnxfile.facts import Signature
from lar.tensors import Port, Value, conform


class Feed(ABC):
    """A data set that gives each iteration its own inputs. Setting `run.feed` to it is all that it takes."""

    iterations: int
    """The number of iterations that go through it once. lar asks for none beyond those."""
    names: Collection[str]
    """The names of the inputs that it feeds."""

    @abstractmethod
    def inputs(self, iteration: int) -> Mapping[str, Value]:
        """Return a value for each of `names`. Iterations may be asked for in any order."""

    @abstractmethod
    def locate(self, iteration: int) -> tuple[range, str]:
        """Return the numbers of an iteration's items, and words that lead the user to them."""

    @abstractmethod
    def identity(self) -> Mapping[str, Any]:
        """Return plain data that changes if any iteration's inputs do. It may read the whole feed."""


class FeedReader:
    """Reads a feed for the run. It repeats the feed, and lays a fault in it at its plugin's door."""

    def __init__(self, feed: Feed, plugin: str) -> None:
        self.feed, self.plugin = feed, plugin
        self.label = f"the feed of plugin {plugin}"
        count, names = getattr(feed, "iterations", None), getattr(feed, "names", None)
        if not (isinstance(count, int | np.integer) and count > 0):
            raise self._malformed(f"its `iterations` is {count!r}, and not a number above 0")
        if isinstance(names, str) or not (isinstance(names, Collection) and names):
            raise self._malformed(f"its `names` is {names!r}, and not a collection of inputs' names")
        self.iterations, self.names = int(count), frozenset(names)
        self._ports: dict[str, Port] = {}
        self._first: dict[str, Value] | None = None

    def open(self, signature: Signature) -> dict[str, Value]:
        """Return the first iteration's values, which are kept for that iteration."""
        self._ports = signature.settable
        self._first = self.check_item(0)
        return self._first

    def check_item(self, iteration: int) -> dict[str, Value]:
        """Return an iteration's values, having checked their shapes too. Later the engine does that."""
        values = self._read(iteration)
        return {name: self._conformed(name, value, iteration) for name, value in values.items()}

    def check_names(self, signature: Signature) -> None:
        """Refuse a feed for unknown inputs. Call it once the graph is final, as a rewrite may add some."""
        known = list(signature.settable)
        if unknown := sorted(map(repr, self.names.difference(known))):
            inputs = f"The model's inputs: {text.listing(known, 12) or 'none'}"
            raise self._malformed(f"the model has no input {text.listing(unknown)}", inputs)

    def inputs(self, iteration: int) -> Mapping[str, Value]:
        first, self._first = self._first, None
        if first is not None and iteration == 0:
            return first
        values = self._read(iteration)
        for name, value in values.items():
            dtype = name in self._ports and self._ports[name].dtype
            if not (dtype and isinstance(value, np.ndarray) and value.dtype == dtype.numpy):
                values[name] = self._conformed(name, value, iteration)
        return values

    def locate(self, iteration: int) -> tuple[range, str]:
        with self._blamed("locate"):
            place = self.feed.locate(iteration % self.iterations)
        if not (isinstance(place, tuple | list) and len(place) == 2 and isinstance(place[0], range)):
            raise self._malformed(f"its `locate` returned {place!r}, and not a range of items with words")
        return place

    def identity(self) -> dict[str, Any]:
        with self._blamed("identity"):
            return dict(self.feed.identity())

    def _read(self, iteration: int) -> dict[str, Value]:
        try:  # Not with `_blamed`, which would take longer than a tiny model's run.
            values = self.feed.inputs(iteration % self.iterations)
        except LarError:
            raise
        except Exception as error:
            raise explain(error, f"plugin {self.plugin}, in its feed's inputs") from error
        if not isinstance(values, Mapping):
            raise self._malformed(f"its `inputs` returned a {type(values).__name__}, and not a dict")
        if values.keys() != self.names:
            given, wanted = (text.listing(sorted(map(str, each))) or "none" for each in (values, self.names))
            raise self._malformed(f"iteration {iteration} has values for {given}, but it names {wanted}")
        return dict(values)

    def _conformed(self, name: str, value: Any, iteration: int) -> Any:
        if name not in self._ports:
            return value
        return conform(value, self._ports[name], f"iteration {iteration} of {self.label}")

    @contextmanager
    def _blamed(self, method: str) -> Iterator[None]:
        try:
            yield
        except LarError:
            raise
        except Exception as error:
            raise explain(error, f"plugin {self.plugin}, in its feed's {method}") from error

    def _malformed(self, reason: str, *details: str) -> Fault:
        return Fault(f"{self.label} is malformed: {reason}", *details)
