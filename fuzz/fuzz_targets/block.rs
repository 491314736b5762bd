//! Runs [`fcfaas_fuzz::block`] under libFuzzer.

#![no_main]

fcfaas_fuzz::fuzz!(block);
