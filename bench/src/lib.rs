//! Benchmarks of fcfaas.
