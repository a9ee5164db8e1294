"""Find the installed plugins, through the entry-point group "unibayes"."""

import contextlib
import importlib.metadata
import threading
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import pluggy

from unibayes.errors import PluginWarning, UnibayesError, UnsupportedError, suggest

API_VERSION = 1
hookspec = pluggy.HookspecMarker("unibayes")
hookimpl = pluggy.HookimplMarker("unibayes")
T = TypeVar("T")
_HOOKS = ("unibayes_backends", "unibayes_importers")


@dataclass(frozen=True)
class Unavailable:
    """Stands in for a back end or an importer whose library is not installed."""

    name: str
    remedy: str


class Offers(Generic[T]):
    """What the plugins offer through one hook, by name.

    They are loaded on first use. One that fails is reported, and stops no other.
    """

    noun: ClassVar[str]
    hook: ClassVar[str]
    shipped: ClassVar[str | None] = None
    """The one that ships with the core. To use it, no other plugin has to be found or imported."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("unibayes")
        self._manager.add_hookspecs(type(self))
        self._lock = threading.RLock()
        self._is_loaded = False
        self._tried: set[tuple[str, str]] = set()
        self._offers: dict[str, list[tuple[str, Any]]] = {}
        self._failures: dict[str, str] = {}

    def register(self, plugin: object, origin: str) -> None:
        """Add the offers of one plugin."""
        with self._lock:
            others = self._manager.get_plugins()
            self._manager.register(plugin, origin)
            if not any(x.name in _HOOKS for x in self._manager.get_hookcallers(plugin) or ()):
                hooks = " or ".join(f"`{name}`" for name in _HOOKS)
                raise UnsupportedError(f"it has no {hooks} marked with extend.hookimpl")
            hook = self._manager.subset_hook_caller(self.hook, others)
            offered = [offer for batch in hook() for offer in batch]
            for offer in offered:
                if not isinstance(offer, Unavailable):
                    self._require_protocol(offer)
            for offer in offered:
                self._offers.setdefault(offer.name, []).append((origin, offer))

    def get(self, name: str) -> T:
        if name != self.shipped or not self._load_shipped(name):
            self._load()
        if name not in self._offers:
            if name in self._failures:
                raise UnsupportedError(self._failures[name])
            hint = suggest(name, self._offers)
            raise UnsupportedError(f"There is no {self.noun} {name!r}. {hint}")
        (origin, offer), *rivals = self._offers[name]
        if rivals:
            raise UnibayesError(
                f"The plugins {origin} and {rivals[0][0]} both offer the {self.noun} {name!r}. "
                "Uninstall one of them."
            )
        if isinstance(offer, Unavailable):
            raise UnsupportedError(f"The {self.noun} {name!r} is not installed. {offer.remedy}")
        return offer

    def installed(self) -> dict[str, T]:
        self._load()
        return {
            name: self.get(name)
            for name, offers in sorted(self._offers.items())
            if not isinstance(offers[0][1], Unavailable)
        }

    def _require_protocol(self, offer: Any) -> None:
        """Check what is read of every offer, whichever one the user asks for."""
        if offer.api_version != API_VERSION:
            raise UnsupportedError(
                f"it needs plugin API {offer.api_version}, and this is {API_VERSION}"
            )
        if not isinstance(offer.name, str):
            raise UnsupportedError(f"its `name` must be a string, not {offer.name!r}")

    def _load(self) -> None:
        with self._lock:
            if self._is_loaded:
                return
            self._is_loaded = True  # Already, since a plugin may ask for an offer as it loads.
            try:
                for entry in importlib.metadata.entry_points(group="unibayes"):
                    self._load_entry(entry)
            except BaseException:  # Ctrl-C, or a warning made an error. The next call goes on.
                self._is_loaded = False
                raise

    def _load_shipped(self, name: str) -> bool:
        with self._lock, contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if name not in self._offers:
                own = importlib.metadata.distribution("unibayes").entry_points
                for entry in own.select(group="unibayes", name=name):
                    self._load_entry(entry)
        return name in self._offers

    def _load_entry(self, entry: importlib.metadata.EntryPoint) -> None:
        if (entry.name, entry.value) in self._tried:
            return
        message = None
        try:
            self.register(entry.load(), entry.value)
        except (Exception, SystemExit) as error:
            message = f"The plugin {entry.name!r} ({entry.value}) failed to load: {error!r}"
            self._failures[entry.name] = message
        self._tried.add((entry.name, entry.value))
        if message:
            warnings.warn(message, PluginWarning, stacklevel=3)
