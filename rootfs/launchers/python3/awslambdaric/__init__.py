"""fcfaas's Python runtime, under the names of AWS's, which libraries import and wrap."""
