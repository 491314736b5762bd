//! Runs AWS Lambda functions in Firecracker microVMs.
