"""The command line as a process of its own. It takes charge of Ctrl-C before it imports much."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from typing import Any, NoReturn

_GRACE_SECONDS = 20.0  # for cancelling worker jobs and removing temporary files
_FAILED = 1
_SHOW_CURSOR = b"\x1b[?25h"

_interrupted = threading.Event()


def run() -> None:
    """Run the command line, and end the process."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
        # Other commands resume from what they leave. What an export leaves is only litter.
        if sys.argv[1:2] == ["export"]:
            signal.signal(signal.SIGTERM, _interrupt)
    try:
        _run_command()
    finally:
        if _interrupted.is_set():
            # Python would first wait for every thread to finish its task.
            atexit._run_exitfuncs()
            _quit()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        gc.freeze()


def _run_command() -> None:
    # Collecting garbage during imports and at exit finds little, and costs a third of a second.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, if it is not UTF-8.
    # Every task keeps BLAS to one thread. A pool of others would only be started, and spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from dspherelets.cli.main import main

    main()


def _interrupt(*_: Any) -> NoReturn:
    """Say one line, and unwind in silence: libraries that are interrupted print all sorts."""
    signal.signal(signal.SIGINT, _quit)  # A store survives any stop, so nobody need wait.
    _interrupted.set()
    os.write(2, (_SHOW_CURSOR + b"\n" if os.isatty(2) else b"") + b"Interrupted.\n")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    _after(_GRACE_SECONDS, _quit)
    sys.unraisablehook = _raise_again
    raise KeyboardInterrupt


def _raise_again(swallowed: Any) -> None:
    """Python drops an exception in a finalizer, or in a callback from C such as the compiler's."""
    if swallowed.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _after(0.05, lambda: os.kill(os.getpid(), signal.SIGINT))


def _after(seconds: float, action: Any) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()


def _quit(*_: Any) -> NoReturn:
    os._exit(_FAILED)
