"""Sends a run's settings, curves and sample grids to Weights & Biases or MLflow, for `--tracker`.

Each library's own environment variables say where they go, such as `WANDB_MODE` and `MLFLOW_TRACKING_URI`.
"""

import contextlib
import os
import queue
import re
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType

from ganforge.config.option import Values
from ganforge.console import log
from ganforge.errors import import_extra
from ganforge.files import write_text

_PROJECT = "ganforge"
_SECONDS_TO_FINISH = 30.0
# Unless told otherwise, each library reports on its own use to its makers.
_NO_REPORTS = {"wandb": ("WANDB_ERROR_REPORTING", "false"), "mlflow": ("MLFLOW_DISABLE_TELEMETRY", "true")}


def _new_id() -> str:
    return uuid.uuid4().hex[:12]


class _Wandb:
    def __init__(
        self, wandb: ModuleType, name: str, settings: Values, earlier: str | None, logs: Path
    ) -> None:
        self._wandb, self.id = wandb, earlier or _new_id()
        offline = wandb.setup().settings.mode in ("offline", "dryrun")
        # Without a key, `init` would ask for one on the terminal.
        if wandb.setup().settings.mode == "online" and not wandb.login(prompt=False, verify=False):
            offline = True
            log.info("Weights & Biases has no login, so it logs offline. Send that with `wandb sync`.")
        # An offline entry cannot be resumed, so each launch has its own, in one group.
        entry = (
            {"mode": "offline", "id": _new_id() if earlier else self.id, "group": self.id}
            if offline
            else {"id": self.id, "resume": "allow"}
        )
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            name=name,
            **entry,
            reinit="create_new",
            config=settings,
            dir=os.environ.get("WANDB_DIR", logs),
            settings=wandb.Settings(console="off", quiet=True),
        )
        # Its own step cannot go back, as that of a killed and resumed run does.
        self._run.define_metric("*", step_metric="step")

    def curves(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def grid(self, step: int, name: str, path: Path) -> None:
        self._run.log({"step": step, name: self._wandb.Image(str(path))})

    def finish(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class _Mlflow:
    def __init__(
        self, mlflow: ModuleType, name: str, settings: Values, earlier: str | None, logs: Path
    ) -> None:
        self._entities, self._client = mlflow.entities, (client := mlflow.MlflowClient())
        run = None
        if earlier:
            with contextlib.suppress(mlflow.MlflowException):  # It was in another store.
                run = client.get_run(earlier)
        if run is None or run.info.lifecycle_stage != "active":
            project = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
            with contextlib.suppress(mlflow.MlflowException):  # It exists.
                client.create_experiment(project)
            run = client.create_run(client.get_experiment_by_name(project).experiment_id, run_name=name)
        self.id, known = run.info.run_id, run.data.params
        # Parameters cannot change, so those that a resumed run overrides become tags.
        new = {key: str(value) for key, value in settings.items() if known.get(key) != str(value)}
        client.log_batch(
            self.id,
            params=[self._entities.Param(key, value) for key, value in new.items() if key not in known],
            tags=[self._entities.RunTag(key, value) for key, value in new.items() if key in known],
        )
        client.update_run(self.id, status="RUNNING")

    def curves(self, step: int, values: Mapping[str, float]) -> None:
        now = round(time.time() * 1000)
        # A judge's name has an @, which MLflow refuses.
        named = {re.sub(r"[^\w./ -]|\.(?![^/])", "_", key): value for key, value in values.items()}
        self._client.log_batch(self.id, [self._entities.Metric(*entry, now, step) for entry in named.items()])

    def grid(self, step: int, name: str, path: Path) -> None:
        self._client.log_artifact(self.id, str(path), name)

    def finish(self, failed: bool) -> None:
        self._client.set_terminated(self.id, "FAILED" if failed else "FINISHED")


_Service = _Wandb | _Mlflow
_SERVICES: dict[str, type[_Service]] = {"wandb": _Wandb, "mlflow": _Mlflow}


def tracker_library(kind: str) -> ModuleType:
    os.environ.setdefault(*_NO_REPORTS[kind])
    return import_extra(kind, kind, f"--tracker {kind}")


class Tracker(contextlib.AbstractContextManager["Tracker"]):
    """Talks to a service from a thread of its own, so that no failure or delay there reaches training.

    A resumed run continues its entry, whose id is kept in the folder `logs`.
    """

    def __init__(self, kind: str, name: str, settings: Values, logs: Path) -> None:
        library, id_file = tracker_library(kind), logs / f"{kind}.id"

        def connect() -> _Service:
            earlier = id_file.read_text(encoding="utf-8").strip() if id_file.is_file() else None
            service = _SERVICES[kind](library, name, settings, earlier, logs)
            write_text(id_file, service.id)
            return service

        self._kind, self._has_warned = kind, False
        self._waiting: queue.SimpleQueue[Callable[[_Service], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._send, args=(connect,), daemon=True)
        self._thread.start()

    def curves(self, step: int, values: Mapping[str, float]) -> None:
        self._waiting.put(lambda service: service.curves(step, values))

    def grid(self, step: int, name: str, path: Path) -> None:
        self._waiting.put(lambda service: service.grid(step, name, path))

    def __exit__(self, failure: object, *_: object) -> None:
        self._waiting.put(lambda service: service.finish(failed=failure is not None))
        self._waiting.put(None)
        self._thread.join(_SECONDS_TO_FINISH)
        if self._thread.is_alive():
            self._warn(f"it was still busy {_SECONDS_TO_FINISH:g} s after the run")

    def _send(self, connect: Callable[[], _Service]) -> None:
        service = None
        try:
            service = connect()
        except Exception as error:
            self._warn(error)
        while message := self._waiting.get():
            try:
                if service:
                    message(service)
            except Exception as error:
                self._warn(error)

    def _warn(self, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            # An address may hold a password.
            text = re.sub(r"://[^/\s]*@", "://***@", " ".join(str(cause).split()))[:300].rstrip(".")
            log.warning(f"--tracker {self._kind} failed: {text}. The run's own logs are complete.")
