"""A web service that decides with a fitted bandit, and logs its decisions and their rewards.

MODEL=model STATE=service uvicorn service:app --app-dir=examples --workers=4

MODEL is a folder from `python -m rl_train.logged fit` or `init`. STATE is a folder on a local disk,
which the workers share. WINDOW is how many seconds a decision waits for its reward.
"""

import contextlib
import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from rl_train import UserError
from rl_train.serving import DecisionLog, Server


class SharedServer:
    """A worker's server, which reloads when any worker is asked to.

    A request reaches one worker, and each has its own copy of the model. So a reload adds a byte
    to a file, and every worker looks at the file's size before it decides.
    """

    def __init__(self, model: str, log: DecisionLog, reloads: Path) -> None:
        self._reloads = reloads
        reloads.touch()
        # Read before the model, so that a reload in between is not missed.
        self._seen = reloads.stat().st_size
        self._server = Server(model, log=log)

    def current(self) -> Server:
        if (asked := self._reloads.stat().st_size) != self._seen:
            try:
                self._server.reload()
                self._seen = asked
            except UserError as error:  # The next request tries again.
                logging.warning("The old model goes on serving: %s", error)
        return self._server

    def reload_everywhere(self) -> None:
        self._server.reload()  # A model that cannot be read is refused before the others hear.
        with self._reloads.open("ab") as file:
            file.write(b".")


# uvicorn imports this module in each worker.
state = Path(os.environ.get("STATE", "service"))
log = DecisionLog(state / "decisions.sqlite", window=float(os.environ.get("WINDOW", 3600)))
shared = SharedServer(os.environ.get("MODEL", "model"), log, state / "reloads")


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    yield
    log.close()


app = FastAPI(lifespan=lifespan)


class Context(BaseModel, extra="forbid"):
    features: dict[str, str | int | float | bool | None]
    allowed: list[str] | None = None
    keep: dict[str, str | int | float | bool | None] | None = None


class Page(Context):
    k: int


class Reward(BaseModel, extra="forbid"):
    decision_id: str
    reward: float
    reward_id: str | None = None


# These are plain functions, which FastAPI runs in threads, because the log waits for the disk.
@app.post("/decide")
def decide(context: Context) -> dict[str, Any]:
    choice = shared.current().decide(context.features, context.allowed, keep=context.keep)
    return asdict(choice) | {"worker": os.getpid()}


@app.post("/rank")
def rank(page: Page) -> list[dict[str, Any]]:
    """Each of the k choices has its own id, for its own reward."""
    choices = shared.current().rank(page.features, page.k, page.allowed, keep=page.keep)
    return list(map(asdict, choices))


@app.post("/reward")
def reward(outcome: Reward) -> dict[str, bool]:
    """Every reward is stored. Give each a `reward_id` if a decision can earn one amount twice."""
    return {"counted": log.reward(outcome.decision_id, outcome.reward, reward_id=outcome.reward_id)}


@app.post("/reload")
def reload() -> dict[str, list[str]]:
    """Once this has answered, every worker's next decision is made by the model on disk."""
    try:
        shared.reload_everywhere()
    except UserError as error:
        raise HTTPException(409, f"{error} The old model goes on serving.") from None
    return {"arms": shared.current().arms}


@app.exception_handler(UserError)
def refuse_value(request: Request, error: UserError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 422)


@app.exception_handler(RequestValidationError)
def refuse_body(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own answer repeats the request, and fails if that holds a NaN."""
    causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    return JSONResponse({"detail": "; ".join(causes)}, 422)
