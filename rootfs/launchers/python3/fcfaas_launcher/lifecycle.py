"""The launcher's part in finding a checkpoint, and its work between requests."""

from __future__ import annotations

import json
import os
import sys
import time

from . import (
    background,
    connections,
    environment,
    generators,
    heap,
    native,
    positions,
    practice,
    preconnect,
    recorded_calls,
    watch,
)
from .agent import GET, Agent
from .output import flush_output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .agent import Order

NEXT = GET % ("invocation/next", "")
HAS_SNAP_START = os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") == "snap-start"


class Lifecycle:
    """Fetches events, and does the chores that the agent sends instead of an event."""

    def __init__(self, agent: Agent, fail_init: Callable[[Exception, str], NoReturn]) -> None:
        self._agent = agent
        self._fail_init = fail_init
        # Whether the checkpoint may come at the next request to the agent.
        self._is_shared, self._stop_point = environment.take_order()
        # Whether a report is due to the agent, as init or a warm-up has run since the last one.
        self._must_report = True
        # Whether the generators' states are unique to this process, and so need no reseeding.
        self._is_unique = not self._is_shared
        self._has_run_hooks = self._is_audited = self._has_preconnected = False
        # Why a library was left out of the rehearsal.
        self._unrehearsed: str | None = None

    def practise(self, loop: practice.Loop) -> None:
        """Warms up the loop that serves events, if a checkpoint is to come. Call it first."""
        if self._is_shared and practice.is_unobserved():
            self._is_shared = self._must_report = False
            practice.run(self._agent, loop)
            self._is_shared = self._must_report = True

    def begin_init(self) -> None:
        """Starts watching init. Call it just before the handler is imported."""
        recorded_calls.begin(self._agent.address)
        if self._is_shared:
            watch.begin()
            watch.spy_on_function(sys, "addaudithook", self._note_audit_hook)
        generators.install()
        background.install()
        if self._stop_point:
            positions.stop_at(self._stop_point, self._wait_for_restore)

    def next_event(self) -> Order:
        """Returns the next event, with the process ready for it."""
        while True:
            headers = self._report(is_end_of_init=True) if self._must_report else ""
            headers += self._state_header()
            order = self._agent.ask(GET % ("invocation/next", headers) if headers else NEXT)
            chore = order[0]
            if order[1]:
                preconnect.begin_warmup()
            if self._is_shared and chore != "preconnect" and (chore or order[1]):
                self._must_report = True
                watch.resume()
            elif self._is_shared:
                self._is_shared = False
                native.library.set_mode(native.OFF)
            if not chore:
                if order[2] and not self._is_unique:
                    generators.reseed()
                self._is_unique = False
                if self._has_preconnected:
                    preconnect.drop_broken()
                return order
            self._do_chore(chore, is_init_over=True)
            # Free these before the checkpoint, or each request would free them again.
            del order, chore

    def _do_chore(self, chore: str, is_init_over: bool) -> None:
        if chore == "flush":
            background.flush()
            flush_output()
        elif chore == "rehearse":
            self._rehearse(is_init_over)
        elif chore == "preconnect":
            generators.reseed()
            self._is_unique = self._has_preconnected = True
            preconnect.open_all()
        elif chore == "tidy":
            heap.tidy()
        else:
            self._run_snapshot_hooks()

    def _report(self, is_end_of_init: bool) -> str:
        """Readies the process for a checkpoint, if one may come, and returns a header."""
        self._must_report = False
        if is_end_of_init:
            # This run may differ from the last one, and so never have reached its stop point.
            if self._stop_point:
                sys.settrace(None)
            if not (self._is_shared and watch.has_drawn() and not HAS_SNAP_START):
                background.settle(time.monotonic() + background.PATIENCE_SECONDS)
            recorded_calls.end()
        if self._is_shared:
            connections.close_idle()
            generators.survey()
        flush_output()
        report = {**watch.report(), "unrehearsed": self._unrehearsed}
        return f"Lambda-Runtime-Fcfaas-Init: {json.dumps(report)}\r\n"

    def _state_header(self, may_flush: bool = True) -> str:
        words = " background" if may_flush and background.has_work() else ""
        if self._is_shared and preconnect.is_wanted():
            words += " preconnect"
        if native.library.holds_keys():
            words += " keys"
        if HAS_SNAP_START and not self._has_run_hooks and any(_hooks()):
            words += " hooks"
        return words and f"Lambda-Runtime-Fcfaas-State:{words}\r\n"

    def _wait_for_restore(self) -> None:
        """Lets the checkpoint be taken here. Returns after each rewind and in each clone."""
        self._stop_point = None
        while True:
            headers = self._report(is_end_of_init=False) + self._state_header(may_flush=False)
            if not (chore := self._agent.ask(GET % ("restore/next", headers))[0]):
                break
            watch.resume()
            self._do_chore(chore, is_init_over=False)
        watch.forget_peers()
        generators.reseed()
        self._is_shared, self._must_report, self._is_unique = False, True, True

    def _note_audit_hook(self) -> None:
        self._is_audited = True

    def _rehearse(self, is_init_over: bool) -> None:
        from . import rehearsal

        with recorded_calls.suspended():
            # Init is stopped inside a trace function, where the guard's profiling hook is disabled.
            self._unrehearsed = sys.call_tracing(rehearsal.run, (is_init_over, self._is_audited))

    def _run_snapshot_hooks(self) -> None:
        self._has_run_hooks = True
        before, after = _hooks()
        self._run_hooks(before[::-1], "Runtime.BeforeSnapshotError")
        self._wait_for_restore()
        self._run_hooks(after, "Runtime.AfterRestoreError")

    def _run_hooks(self, hooks: list[Any], error_type: str) -> None:
        try:
            for function, args, kwargs in hooks:
                function(*args, **kwargs)
        except Exception as error:
            self._fail_init(error, error_type)


def _hooks() -> tuple[list[Any], list[Any]]:
    """SnapStart's hooks, from the launcher's module or the function's own copy of AWS's."""
    module = sys.modules.get("snapshot_restore_py")
    return (module.get_before_snapshot(), module.get_after_restore()) if module else ([], [])
