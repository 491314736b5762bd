"""Reseeds known random generators, so that init may seed them and still be shared.

Reseeding is not enough once init has also drawn from a generator, as the drawn value may have been
kept. A generator with a seed that the function chose keeps its sequence.
"""

from __future__ import annotations

import os
import sys
import time
import weakref

from . import imports, native, positions, watch
from .heap import instances_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The index in a Mersenne Twister's state before its first draw.
UNUSED_TWISTER = 624

_urandom = os.urandom
_reseeders: list[Callable[[], None]] = []
_surveys: list[Callable[[], None]] = []


def _fresh_bytes(count: int) -> bytes:
    return native.unwatched(_urandom, count) if watch.is_on else _urandom(count)


def _fresh_number(bits: int) -> int:
    return int.from_bytes(_fresh_bytes((bits + 7) // 8), "big") >> (-bits % 8)


def _is_the_time(seed: object) -> bool:
    """Whether a seed was read from the clock, in seconds or a finer unit."""
    if not isinstance(seed, (int, float)) or not 1e9 < seed < 1e19:
        return False
    return any(abs(seed / 1000**power - time.time()) < 60 for power in range(4))


def _adapt_random(random: Any) -> None:
    twister, seed_in_python = random.Random.__base__, random.Random.seed
    set_state_in_python = random.Random.setstate
    by_system = weakref.WeakValueDictionary({id(random._inst): random._inst})

    def seed(self: Any, a: object = None, *args: object, **kwargs: object) -> None:
        if a is None or _is_the_time(a):
            by_system[id(self)] = self
        else:
            by_system.pop(id(self), None)
        seed_in_python(self, a, *args, **kwargs)

    def setstate(self: Any, state: object) -> None:
        by_system.pop(id(self), None)
        set_state_in_python(self, state)

    def look(generator: object) -> None:
        if id(generator) in by_system:
            watch.note_callers_draw("a random number")

    def reseed() -> None:
        for reference in by_system.valuerefs():
            if (generator := reference()) is not None:
                twister.seed(generator, _fresh_number(256))
                generator.gauss_next = None

    if not getattr(random.__spec__, "_initializing", False):
        # `random` was imported before the launcher could watch it. So any generator may have a
        # system seed, and may have been used.
        for found in instances_of(random.Random):
            by_system[id(found)] = found
        if twister.getstate(random._inst)[-1] != UNUSED_TWISTER:
            watch.note_draw("it drew from random", positions.BEFORE_LAUNCHER)
    random.Random.seed, random.Random.setstate = seed, setstate
    random.seed, random.setstate = random._inst.seed, random._inst.setstate
    for name in "random", "getrandbits", "getstate":
        watch.spy_on_function(random, name, lambda: look(random._inst))
        watch.spy_on_method(random.Random, name, look)
    _reseeders.append(reseed)


def _adapt_tempfile(tempfile: Any) -> None:
    _reseeders.append(lambda: setattr(tempfile, "_name_sequence", None))


def _adapt_ssl(ssl: Any) -> None:
    watch.spy_on_function(ssl, "RAND_bytes", watch.note_callers_draw)
    # The native library cannot reseed an OpenSSL that is linked into the interpreter.
    if "_ssl" in sys.builtin_module_names:
        _reseeders.append(lambda: ssl.RAND_add(_fresh_bytes(48), 48))


def _adapt_cryptography(rust: Any) -> None:
    # Ignores the draws made to check an RSA key, which are not kept.
    for name in "load_der_private_key", "load_pem_private_key":
        watch.spy_on_function(rust.openssl.keys, name, lambda: None)


def _adapt_sodium(core: Any) -> None:
    # Ignores libsodium's draw of a canary for its allocator. Its generator keeps no state.
    watch.spy_on_function(core, "_sodium_init", lambda: None)


def _adapt_powertools(module: Any) -> None:
    # Turns off Powertools' cold start flag, which a rewind would restore for every request.
    if os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") == "snap-start":
        module.is_cold_start = False


def _adapt_object_ids(module: Any) -> None:
    """Renews bson's ObjectId, which has a random value per process and a random counter."""
    ids = module.ObjectId
    counter = ids._inc

    def reseed() -> None:
        nonlocal counter
        counter = ids._inc = _fresh_number(24)
        ids._pid = None

    def look(_: object) -> None:
        nonlocal counter
        # A pymongo client makes one id to name itself in its events. That use is harmless.
        if (module := positions.asking_module()).startswith("pymongo.") and "settings" in module:
            counter = (counter + 1) % 2**24

    watch.spy_on_method(ids, "__init__", look)
    watch.polls.append(lambda: "bson's ObjectId" if ids._inc != counter else None)
    _reseeders.append(reseed)


class NumpyGenerators:
    """Tracks and reseeds the numpy generators whose seed sequences took system entropy."""

    def __init__(self, module: Any) -> None:
        self._module = module
        # The position in init at which each entropy value was drawn.
        self._entropy: dict[int, positions.Position] = {}
        self._sequences: list[Any] = []
        self._generators: list[Any] = []
        self._global: Any = None
        self._global_state: object = None
        module.randbits = self._draw_entropy
        _surveys.append(self._survey)
        _reseeders.append(self._reseed)
        imports.adapt("numpy.random.mtrand", self._adapt_global)

    def _draw_entropy(self, bits: int) -> int:
        entropy = _fresh_number(bits)
        if watch.is_on:
            self._entropy[entropy] = positions.here()
        return entropy

    def _adapt_global(self, mtrand: Any) -> None:
        self._global = mtrand._rand
        self._entropy.pop(self._global._bit_generator._seed_seq.entropy, None)
        self._global_state = self._read_global()
        watch.polls.append(self._poll_global)

    def _is_global_the_systems(self) -> bool:
        # Whether the global generator has a system seed. `numpy.random.seed` drops it.
        return bool(self._global and self._global._bit_generator._seed_seq)

    def _read_global(self) -> object:
        state = self._global._bit_generator.state["state"]
        return state.get("pos"), state["key"][:4].tobytes() if "key" in state else state

    def _poll_global(self) -> str | None:
        is_used = self._is_global_the_systems() and self._read_global() != self._global_state
        return "numpy.random" if is_used else None

    def _is_systems(self, sequence: Any) -> bool:
        entropy = getattr(sequence, "entropy", None)
        return isinstance(entropy, int) and entropy in self._entropy

    def _survey(self) -> None:
        """Notes each entropy value as a draw, unless it is only in unused generators."""
        if not self._entropy:
            return
        self._sequences = list(filter(self._is_systems, instances_of(self._module.SeedSequence)))
        generators = instances_of(self._module.BitGenerator)
        self._generators = [it for it in generators if self._is_systems(it._seed_seq)]
        suspects = self._entropy.keys() - {it._seed_seq.entropy for it in self._generators}
        for generator in self._generators:
            if repr(generator.state) != repr(type(generator)(generator._seed_seq).state):
                suspects.add(generator._seed_seq.entropy)
        for entropy in suspects:
            watch.note_draw("it drew from a numpy generator", self._entropy[entropy])

    def _reseed(self) -> None:
        if self._is_global_the_systems():
            twister = self._global._bit_generator
            if "key" in (state := twister.state)["state"]:
                # Filling the key is much faster than a seed sequence. Its first word is left
                # unchanged, which keeps the state from being all zeros.
                key = state["state"]["key"]
                key[1:] = memoryview(_fresh_bytes(4 * (len(key) - 1))).cast("I")
                state["state"]["pos"] = UNUSED_TWISTER
            else:
                state = type(twister)(_fresh_number(128)).state
            twister.state = state
            if watch.is_on:
                self._global_state = self._read_global()
        for old in self._sequences:
            position = self._entropy[old.entropy]
            spawned = {"n_children_spawned": old.n_children_spawned, "pool_size": old.pool_size}
            old.__init__(_fresh_number(128), spawn_key=old.spawn_key, **spawned)
            self._entropy[old.entropy] = position
        if self._sequences:
            self._entropy = {it.entropy: self._entropy[it.entropy] for it in self._sequences}
        for generator in self._generators:
            if generator._seed_seq:
                generator.state = type(generator)(generator._seed_seq).state


def _adapt_numpy(module: Any) -> None:
    NumpyGenerators(module)


def install() -> None:
    """Starts tracking generators. Call it before the function's code runs."""
    imports.adapt("random", _adapt_random)
    imports.adapt("tempfile", _adapt_tempfile)
    imports.adapt("ssl", _adapt_ssl)
    imports.adapt("numpy.random.bit_generator", _adapt_numpy)
    imports.adapt("cryptography.hazmat.bindings._rust", _adapt_cryptography)
    imports.adapt("nacl.bindings.sodium_core", _adapt_sodium)
    imports.adapt("bson.objectid", _adapt_object_ids)
    imports.adapt("aws_lambda_powertools.logging.logger", _adapt_powertools)
    imports.adapt("aws_lambda_powertools.tracing.tracer", _adapt_powertools)
    imports.adapt("aws_lambda_powertools.metrics.provider.cold_start", _adapt_powertools)


def survey() -> None:
    """Finds the generators that a checkpoint would hold. Call it before any checkpoint."""
    imports.adapt_stragglers()
    watch.poll()
    try:
        # Reseeding is tried now, as a library's new version may not allow it.
        for run in _surveys + _reseeders:
            run()
    except Exception as error:
        watch.note_draw(f"a generator cannot be reseeded ({error})", positions.AT_START)


def reseed() -> None:
    """Gives a new seed to each generator that a rewind or a clone would repeat."""
    native.library.reseed()
    for run in _reseeders:
        run()
