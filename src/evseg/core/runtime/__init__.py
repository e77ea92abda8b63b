"""What every job needs besides its data: safe output, threads, progress and timing."""
