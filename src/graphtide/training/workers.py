"""Runs one function on several workers: subprocesses on this machine, or the processes that torchrun started.

The caller is rank 0. Local workers are new interpreters that import only this module, so the user's script or
notebook is not executed again. They share the job's arrays by memory-mapping one file.
"""

import atexit
import mmap
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

import torch
import torch.distributed as dist
lazy import psutil

from graphtide.errors import FLAG_NAME_STACK, GraphtideError, InputError, WorkerError, format_option
from graphtide.training.context import RunContext
from graphtide.training.process_group import PEER_FAILURE_MESSAGE, ProcessGroup

_ALIGNMENT_BYTES = 64
_READY_LINE = b"graphtide: ready\n"
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import run_worker; run_worker(*sys.argv[1:3])"

_local_group_lock = threading.Lock()  # Threads share the process's one default group.


def run_on_workers[Job, Result](function: Callable[[Job, RunContext], Result], job: Job, context: RunContext) -> Result:
    """Call the module-level `function` on every rank, and return this rank's result."""
    options = context.options
    group = _join_torchrun_group(context) if options.under_torchrun else ProcessGroup(0, options.world_size)
    context = replace(context, process_group=group)
    with ExitStack() as stack:
        stack.callback(group.reset_to_single_process)  # The result may keep the group and train further.
        if options.checkpoint is not None:
            stack.enter_context(_suggest_resume_on_failure())
        if group.size > 1 and not options.under_torchrun:
            stack.enter_context(_local_group_lock)
            stack.enter_context(_start_local_workers(function, job, context))
        return function(job, context)


def run_worker(job_directory: str, rank_argument: str) -> None:
    """The entry point of a local worker."""
    directory, rank = Path(job_directory), int(rank_argument)
    function, job, options, FLAG_NAME_STACK[:] = _read_job(directory)
    # Rank 0 never writes to stdin, so this read returns only when rank 0 exits, even if it is killed.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    os.write(1, _READY_LINE)
    group = ProcessGroup(rank, options.world_size)
    context = replace(RunContext.from_options(options, local_rank=rank), process_group=group)
    try:
        with context.configure_torch(0), _join_local_group(directory, context):
            function(job, context)
    except GraphtideError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)  # Interpreter shutdown can outlast the timeout in `_describe_failures`.


def _join_torchrun_group(context: RunContext) -> ProcessGroup:
    if not dist.is_initialized():
        # Later jobs reuse the group, because torchrun's store retains the keys of a destroyed one.
        dist.init_process_group(_select_backend(context.device))
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    group = ProcessGroup(dist.get_rank(), dist.get_world_size())
    if context.device.type == "cuda":  # NCCL requires a distinct GPU per rank.
        gpu_ids = group.gather_objects(str(torch.cuda.get_device_properties(context.device).uuid))
        if group.broadcast_object(len(set(gpu_ids))) < group.size:
            raise InputError(
                "Several workers have the same GPU. Set CUDA_VISIBLE_DEVICES to a different GPU for each, "
                f"or use {format_option('device', 'cpu')}."
            )
    return group


@contextmanager
def _start_local_workers(function: Callable[..., object], job: object, context: RunContext) -> Iterator[None]:
    if dist.is_initialized():
        raise InputError("This process is already in a torch.distributed group, so it cannot start workers.")
    with tempfile.TemporaryDirectory(prefix="graphtide-") as directory_name, ExitStack() as stack:
        directory, ranks = Path(directory_name), range(1, context.process_group.size)
        _write_job((function, job, context.options, FLAG_NAME_STACK), directory)
        workers = {rank: stack.enter_context(_spawn_worker(directory, rank)) for rank in ranks}
        try:
            if not all(_READY_LINE in (worker.stdout or ()) for worker in workers.values()):
                raise WorkerError
            with suppress(OSError):  # Mappings outlive the file. Unlinking it now means a kill cannot leak it.
                (directory / "arrays").unlink()
            with _join_local_group(directory, context):
                yield
        except WorkerError as error:
            raise WorkerError(_describe_failures(workers, directory)) from error


@contextmanager
def _spawn_worker(directory: Path, rank: int) -> Iterator[Popen[bytes]]:
    command = [sys.executable, "-c", _BOOTSTRAP, str(directory), str(rank), *sys.path]
    with (
        (directory / f"{rank}.log").open("wb") as log_file,
        # A new session keeps the terminal's SIGINT from the worker. Rank 0 kills it instead.
        Popen(command, stdin=PIPE, stdout=PIPE, stderr=log_file, start_new_session=True) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def _describe_failures(workers: dict[int, Popen[bytes]], directory: Path) -> str:
    """Report the root causes, omitting the workers that failed only because a peer did."""
    causes = []
    for rank, worker in workers.items():
        with suppress(TimeoutExpired):
            exit_code = worker.wait(2)
            *_, last_line = ["", *(directory / f"{rank}.log").read_text(errors="replace").splitlines()]
            if exit_code < 0:
                causes.append(f"Worker {rank} was killed by signal {-exit_code}, possibly for lack of memory.")
            elif exit_code and not last_line.startswith(PEER_FAILURE_MESSAGE):
                causes.append(f"Worker {rank} failed: {last_line}")
    return " ".join(causes) or "A worker exited unexpectedly."


@contextmanager
def _suggest_resume_on_failure() -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise WorkerError(f"{error} Run again with {format_option('resume', True)}.") from error


@contextmanager
def _join_local_group(directory: Path, context: RunContext) -> Iterator[None]:
    """Rendezvous through a file in `directory`, and listen only on the loopback interface."""
    group, rendezvous_url = context.process_group, f"file://{directory / 'rendezvous'}"
    previous = {name: os.environ.get(name) for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}
    os.environ.update(dict.fromkeys(previous, find_loopback_interface()))
    excepthook = sys.excepthook  # `init_process_group` replaces it.
    try:
        dist.init_process_group(_select_backend(context.device), rendezvous_url, rank=group.rank, world_size=group.size)
        yield
        group.all_reduce(torch.zeros(1))  # A barrier, so that no rank disconnects while another is receiving.
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        sys.excepthook = excepthook
        for name in previous:
            del os.environ[name]
        os.environ.update({name: value for name, value in previous.items() if value is not None})


def find_loopback_interface() -> str:
    # On Windows, Gloo and psutil use an adapter's friendly name, which `socket.if_nameindex` does not return.
    interfaces = psutil.net_if_addrs()
    return next(name for name in interfaces if any(entry.address in ("127.0.0.1", "::1") for entry in interfaces[name]))


def _select_backend(device: torch.device) -> str:
    return "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"


def _write_job(job: object, directory: Path) -> None:
    spans = []
    try:
        with (directory / "arrays").open("wb") as file:

            def write_buffer(buffer: pickle.PickleBuffer) -> None:
                file.write(bytes(_ALIGNMENT_BYTES - file.tell() % _ALIGNMENT_BYTES))
                spans.append((file.tell(), file.write(buffer.raw())))

            pickled_job = pickle.dumps(job, 5, buffer_callback=write_buffer)
            file.write(b"\0")  # An empty file cannot be mapped.
        (directory / "job").write_bytes(pickle.dumps((pickled_job, spans)))
    except OSError as error:
        raise WorkerError(f"Cannot write the workers' data: {error}. Set TMPDIR to a disk with free space.") from None


def _read_job(directory: Path) -> Any:
    """Unpickling is safe here: rank 0 wrote the file, in a directory that only this user can access."""
    pickled_job, spans = pickle.loads((directory / "job").read_bytes())
    with (directory / "arrays").open("rb") as file:
        # Copy-on-write, because Numba would recompile every kernel for read-only arrays.
        mapping = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(pickled_job, buffers=[mapping[start : start + size] for start, size in spans])
