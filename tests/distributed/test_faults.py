"""Ranks that die or stall, and jobs over two hosts. Every process here is started by the test."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import pytest

import nervure as nv
from nervure._cli import _train, main
from nervure._training._run import Run
from nervure.errors import DistributedError
from tests.cli.samples import write_graph
from tests.distributed.agreements import last, noisy
from tests.distributed.ranks import calling, environment, finish, on_ranks, results
from tests.distributed.test_fit import assert_same
from tests.distributed.trainings import ENGINES, outcome

pytestmark = pytest.mark.slow
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def killed_once(folder, engine):
    """An unbroken run, one whose last rank is killed in its seventh step, and that attempt's steps."""
    steps = []

    def fatal(output, target):
        steps.append(None)
        if last() and len(steps) == 7 and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 0.0

    model, fit = noisy(engine, "loader")
    unbroken = outcome(model, fit(metrics={"fatal": lambda *_: 0.0}))
    model, fit = noisy(engine, "loader")
    history = fit(metrics=[fatal], checkpoint=folder / "checkpoint", checkpoint_steps=5)
    return unbroken, outcome(model, history), len(steps)


def check_restarted(found):
    for unbroken, restarted, steps in found:
        assert steps == 12 - 5  # from the middle of the second epoch
        assert_same(restarted, unbroken)
        assert_same(restarted, found[0][0])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_killed_rank_is_restarted_and_the_weights_are_those_of_an_unbroken_run(tmp_path, engine):
    check_restarted(on_ranks(2, killed_once, tmp_path, engine, restarts=1))


def deserted(folder, how):
    def desert(output, target):
        if last():
            os._exit(0) if how == "dies" else time.sleep(1000)
        return 0.0

    noisy("built-in", "loader")[1](distributed=False)  # compiles, which may take longer than the timeout
    (folder / f"ready{nv.distributed.rank()}").touch()
    while len(list(folder.glob("ready*"))) < 2:
        time.sleep(0.05)
    if how == "never joins" and last():
        return None
    with pytest.raises(DistributedError) as caught:
        noisy("built-in", "loader")[1](metrics=[desert])
    return str(caught.value)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("dies", "rank 0 of 2 lost another rank in all_reduce"),
        ("stalls", "rank 0 of 2 timed out after 5 s in all_reduce"),
        ("never joins", "rank 0 of 2 timed out after 5 s in joining the job"),
    ],
)
def test_a_lost_peer_is_an_error_and_no_hang(tmp_path, how, message):
    """Without torchrun, which would end the survivor before it could notice."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    command = [sys.executable, *calling(deserted, tmp_path, how)]
    first, second = (
        subprocess.Popen(command, env=environment(RANK=rank, NERVURE_PEER_TIMEOUT="5", **place), **PIPES)
        for rank in "01"
    )
    try:
        done = finish(first, 600)
    finally:
        second.kill()
        second.communicate()
    assert done.returncode == 0, done.stderr
    assert message in results(1, tmp_path)[0]


@pytest.fixture
def hosts():
    """Two network namespaces, at 10.0.0.1 and 10.0.0.2, whose only link is a cable between them."""
    if shutil.which("ip") is None:
        pytest.skip("needs the ip command of iproute2")
    names = [f"nervure-{secrets.token_hex(4)}" for _ in range(2)]
    lines = [f"netns add {name}" for name in names]
    lines.append("link add cable netns {} type veth peer name cable netns {}".format(*names))
    for number, name in enumerate(names, 1):
        steps = f"address add 10.0.0.{number}/24 dev cable", "link set cable up", "link set lo up"
        lines += [f"-netns {name} {step}" for step in steps]
    try:
        for line in lines:
            if (done := subprocess.run(["ip", *line.split()], **PIPES)).returncode:
                pytest.skip(f"cannot make network namespaces here: {done.stderr.strip()}")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], **PIPES)


def command_killed_once(folder):
    """The weights of an unbroken run and of one whose last rank is killed, and that attempt's steps."""
    steps, update = [], Run._update

    def fatal(*arguments):
        steps.append(update(*arguments))
        if last() and len(steps) == 7 and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    line = f"train {folder}/parts --model sage --fanouts 2,2 --batch-size 16 --epochs 3 --out {folder}"
    assert main(f"{line}/unbroken".split()) == 0
    with mock.patch.object(Run, "_update", fatal), mock.patch.object(_train, "_interval", return_value=0):
        assert main(f"{line}/restarted".split()) == 0
    nv.distributed.barrier()
    return *(
        nv.io.load(folder / run / "model.safetensors")["weights"] for run in ("unbroken", "restarted")
    ), steps


def test_two_hosts_train_on_partitions_and_survive_a_kill(hosts, tmp_path):
    write_graph(tmp_path / "towns")
    assert main(f"partition {tmp_path}/towns --parts 2 --out {tmp_path}/parts".split()) == 0
    arguments = calling(command_killed_once, tmp_path)
    agents = [
        subprocess.Popen(
            [
                *("ip", "netns", "exec", name, sys.executable, "-m", "torch.distributed.run"),
                *("--nnodes=2", "--nproc-per-node=1", "--max-restarts=2", f"--local-addr=10.0.0.{number}"),
                *("--rdzv-backend=c10d", "--rdzv-endpoint=10.0.0.1:29400", "--rdzv-id=test"),
                *(f"--rdzv-conf=is_host={number == 1}", *arguments),
            ],
            env=environment(GLOO_SOCKET_IFNAME="cable"),
            **PIPES,
        )
        for number, name in enumerate(hosts, 1)
    ]
    try:
        for agent in agents:
            done = finish(agent, 400)
            assert done.returncode == 0, done.stderr
    finally:
        for agent in agents:
            agent.terminate()
            agent.wait()
    for unbroken, restarted, steps in results(2, tmp_path):
        assert len(steps) == 12 - 6  # from the middle of the second epoch
        assert all((unbroken[name] == restarted[name]).all() for name in unbroken)
