"""Signals to the workers that a command's own code forks, as a trainer's data loader does."""

import signal
import subprocess
import sys

import pytest

WORKERS = 20
#: Each worker is signalled the moment it exists. One that misses the signal ends with code 0.
SCRIPT = f"""
import asyncio, multiprocessing, os, signal, sys, time, warnings
from efdpc.cli.signals import run_until_signal

# Forking from a thread is the case under test.
warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)

def start_and_end_workers():
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    for _ in range({WORKERS}):
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[2])
        worker.start()
        os.kill(worker.pid, int(sys.argv[1]))
        worker.join()
        print(worker.exitcode)
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == blocked

async def command():
    await asyncio.to_thread(start_and_end_workers)
    os.kill(os.getpid(), int(sys.argv[1]))
    try:
        await asyncio.sleep(60)
    finally:
        print("cleaned-up")

run_until_signal(command())
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_worker_ends_at_a_signal_however_early_and_the_command_only_at_its_own(number):
    command = [sys.executable, "-c", SCRIPT, str(number.value)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == [str(-number.value)] * WORKERS + ["cleaned-up"], done.stderr
    assert done.returncode == 128 + number
