"""Running batches on a Dask cluster, whose workers need share no disk with this process."""

from collections.abc import Iterable
from concurrent.futures import CancelledError, Future
from functools import cached_property
from pathlib import Path

from distributed import Client, KilledWorker

from dgap_bench.engine.batching import Batch
from dgap_bench.engine.executors.dask_worker import FileUpload, run_remotely
from dgap_bench.engine.executors.local import BatchFunction, SerialExecutor
from dgap_bench.engine.executors.machine import Machine, describe_machine
from dgap_bench.engine.tasks import AudioRef
from dgap_bench.engine.worker import TaskResult
from dgap_bench.plugins.registry import get_origins, get_source_files
from dgap_bench.plugins.spec import HUGGING_FACE_PREFIX
from dgap_bench.utils.errors import UserError, log
from dgap_bench.utils.paths import PACKAGE_DATA

CONNECT_TIMEOUT_SECONDS = 20


class DaskExecutor(SerialExecutor):
    """The cluster whose scheduler is at `address`. Dask retries a batch itself, until that kills several workers."""

    worker_death_error = KilledWorker
    restarts_workers = True

    def __init__(self, address: str, device: str) -> None:
        super().__init__(device)
        if local := [str(origin) for origin in get_origins() if not origin.portable]:
            raise UserError(f"a plugin from {local[0]} cannot reach a cluster; put it in a file, and pass that file")
        try:
            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"--scheduler {address}: no Dask scheduler answers there") from error
        self._address = address
        self._executor = self._client.get_executor(pure=False)
        self._uploaded_files: set[Path] = set()
        self._upload_names: list[str] = []

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        """Without its scheduler, Dask cancels every future, and its other calls raise various errors."""
        if isinstance(error, CancelledError) or self._client.status != "running":
            self._client.close()
            if isinstance(error, Exception):
                raise OSError(f"the Dask scheduler {self._address} was lost; the same command resumes") from error
        else:
            self.close()

    @property
    def jobs(self) -> int:
        return max(1, len(self._client.nthreads()))

    @cached_property
    def machine(self) -> Machine:
        """The machine of one worker. This waits until a worker has joined."""
        if not self._client.nthreads():
            log.info("Waiting for a worker to join %s.", self._address)
        machine: Machine = self._executor.submit(describe_machine, self._device).result()
        return machine

    def submit(self, function: BatchFunction, batch: Batch) -> Future[list[TaskResult]]:
        refs = {ref for task in batch.tasks for ref in task.refs}
        self._upload([*get_source_files(), *(file for ref in refs for file in ref.fingerprint.files)])
        texts = {text for ref in refs for text in (ref.name, *ref.parameters.values()) if isinstance(text, str)}
        model_texts = [text for text in texts if text.startswith(HUGGING_FACE_PREFIX)]
        model_locations = {*self._uploaded_files, *(file.parent for file in self._uploaded_files)}
        paths = {text: Path(text.removeprefix(HUGGING_FACE_PREFIX)).absolute() for text in filter(None, texts)}
        uploaded_paths = {text: path for text, path in paths.items() if path in self._uploaded_files}
        uploaded_paths |= {text: paths[text] for text in model_texts if paths[text] in model_locations}
        audio_paths = {audio.path for task in batch.tasks for audio in task.list_inputs(AudioRef)}
        audio_files = {path: path.read_bytes() for path in audio_paths}
        arguments = self.run_id, function, batch, audio_files, uploaded_paths
        future: Future[list[TaskResult]] = self._executor.submit(run_remotely, *arguments)
        return future

    def close(self) -> None:
        for name in self._upload_names:
            self._client.unregister_worker_plugin(name)
        self._client.close()

    def _upload(self, files: Iterable[Path]) -> None:
        """Send `files` as a worker plugin, so that they also reach workers that join or restart later."""
        paths = {file for file in map(Path.absolute, files) if not file.is_relative_to(PACKAGE_DATA)}
        new_paths = paths - self._uploaded_files
        if new_paths or not self._upload_names:  # an upload's teardown also removes the run's other temporary files
            self._upload_names.append(f"dgap-bench-{self.run_id}-{len(self._upload_names)}")
            upload = FileUpload(self.run_id, {path: path.read_bytes() for path in new_paths})
            self._client.register_plugin(upload, self._upload_names[-1])
            self._uploaded_files |= new_paths
