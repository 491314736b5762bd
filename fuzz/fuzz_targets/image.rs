//! Runs [`fcfaas_fuzz::image`] under libFuzzer.

#![no_main]

fcfaas_fuzz::fuzz!(image);
