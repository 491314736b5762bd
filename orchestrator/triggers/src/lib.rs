//! Starts functions and workflows from queues and schedules.
