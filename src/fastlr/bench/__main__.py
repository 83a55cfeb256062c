"""Start the benchmark, in a new interpreter if this one was loaded with unfair settings."""

import os
import signal
import subprocess
import sys

from ._cli import main, parse
from ._timing import fair_environment

RESTARTED = "FASTLR_BENCH_RESTARTED"

if __name__ == "__main__":
    options = parse(sys.argv[1:])
    environment = fair_environment(os.environ, avx2=options.avx2)
    if environment == dict(os.environ) or RESTARTED in environment:
        sys.exit(main(options))

    command = [sys.executable, *sys.orig_argv[1:]]
    child = subprocess.Popen(command, env=environment | {RESTARTED: "1"})
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child, which still reports.
    sys.exit(child.wait())
