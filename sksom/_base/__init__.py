"""What every feature builds on: estimators, arrays, sampling, threads and devices."""
