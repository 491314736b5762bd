//! Runs [`fcfaas_fuzz::delta`] under libFuzzer.

#![no_main]

fcfaas_fuzz::fuzz!(delta);
