"""Stands in for a user's handler, and has the launcher fork for each request."""

import importlib
import os

import fcfaas_forking

module, _, name = os.environ["FCFAAS_FORKED_HANDLER"].rpartition(".")
handler = getattr(importlib.import_module(module.replace("/", ".")), name)
fcfaas_forking.install(int(os.environ["FCFAAS_FORKED_WARMUPS"]))
