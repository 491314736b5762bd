//! Runs [`fcfaas_fuzz::patches`] under libFuzzer.

#![no_main]

fcfaas_fuzz::fuzz!(patches);
