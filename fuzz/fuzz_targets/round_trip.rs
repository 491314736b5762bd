//! Runs [`fcfaas_fuzz::round_trip`] under libFuzzer.

#![no_main]

fcfaas_fuzz::fuzz!(round_trip);
