//! Runs [`fcfaas_fuzz::json`] under libFuzzer.

#![no_main]

fcfaas_fuzz::fuzz!(json);
