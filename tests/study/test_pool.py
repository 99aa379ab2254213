from concurrent.futures import Future

import pytest

from rl_train import TrainingError
from rl_train.study.pool import Job, Pool, Worker
from rl_train.study.tasks import Outcome


class Instant(Worker):
    def __init__(self, dies_on=()):
        self.seen, self.dies_on = [], dies_on

    def call(self, method, *arguments):
        self.seen += arguments
        future = Future()
        if method in self.dies_on:
            future.set_exception(EOFError())
        else:
            future.set_result(Outcome())
        return future

    def stop(self):
        pass


def test_a_worker_keeps_to_its_group_until_only_others_are_left():
    workers = [Instant(), Instant()]
    jobs = [Job("train", (group,), group) for group in "abababbb"]
    assert len(list(Pool(workers.__getitem__, 2).run(jobs))) == 8
    assert ["".join(worker.seen) for worker in workers] == ["aaab", "bbbb"]


def test_a_job_that_kills_every_worker_fails_alone():
    jobs = [Job("poison", ()), Job("train", ())]
    outcomes = dict(Pool(lambda _: Instant(dies_on=["poison"]), 1).run(jobs))
    assert "died 3 times" in outcomes[jobs[0]].error
    assert outcomes[jobs[1]].error is None


def test_workers_that_never_start_end_the_study():
    with pytest.raises(TrainingError, match="do not start"):
        list(Pool(lambda _: Instant(dies_on=["ready"]), 2).run([Job("train", ())]))


def test_workers_are_let_go_once_it_is_known_that_not_all_fit_in_memory():
    workers = [Instant() for _ in range(4)]
    pool = Pool(workers.__getitem__, 4, memory_budget=10)
    list(pool.run([Job("describe", ())]))
    workers[0].memory_needed = 4
    assert len(list(pool.run(Job("train", (seed,)) for seed in range(8)))) == 8
    assert [len(worker.seen) for worker in workers] == [4, 4, 0, 0]
