import subprocess
import sys

import pytest

HEAD = """
import os, sys, time
def work(_):
    print(os.getpid(), flush=True)
    time.sleep(100)
if __name__ == "__main__":
"""
JOBS = {
    "simulate": "from evseg.simulation.scenes import write_scenes; "
    "write_scenes('out', work, {'train': 2}, workers=2)",
    "train": "from evseg.training.data.workers import in_workers; list(in_workers(work, range(2), 2))",
}


@pytest.mark.parametrize("job", JOBS)
def test_workers_end_when_their_run_is_killed(tmp_path, job):
    (tmp_path / "job.py").write_text(f"{HEAD}    {JOBS[job]}")
    run = subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path, stdout=subprocess.PIPE)
    assert run.pid not in {int(run.stdout.readline()) for _ in range(2)}
    run.kill()
    run.communicate(timeout=30)  # The pipe closes only when every worker has ended.
