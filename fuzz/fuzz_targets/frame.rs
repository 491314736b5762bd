//! Runs [`fcfaas_fuzz::frame`] under libFuzzer.

#![no_main]

fcfaas_fuzz::fuzz!(frame);
