"""Where and how work runs: devices, threads, progress, locks and resumable parts."""
