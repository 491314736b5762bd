//! Fetches functions' code from S3 and from OCI registries.
