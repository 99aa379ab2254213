# The first that runs and is 3.11, 3.12 or 3.13. A pyenv shim can be there and not run.
SUITS := import sys, ensurepip; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
PYTHON ?= $(or $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c '$(SUITS)' 2>/dev/null && echo $$name && break; done), \
	$(error Found no Python 3.11, 3.12 or 3.13 that has venv. Name one: make PYTHON=/path/to/python))
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint=constraints.txt
LINT := .venv-lint/bin

.PHONY: run test test-slow lint docs regret control deep ppo batches suite speed gpu-check installs

run: .venv/ready
	$(BIN)/python -m rl_train.run --gin_file=linucb_digits

test test-slow: .venv/extras
	$(BIN)/python -m compileall -q rl_train  # Once, and not in each test's processes.
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal -m "$(if $(filter test,$@),not )slow"

regret control: .venv/ready
	$(BIN)/python benchmarks/$@.py

deep suite: .venv/extras
	$(BIN)/python benchmarks/$@.py

ppo: .venv/extras
	$(INSTALL) --no-deps minigrid==3.3.0  # It asks for another pygame than TF-Agents does.
	$(BIN)/python benchmarks/$@.py

batches: .venv/extras
	$(INSTALL) --no-deps mpe2==1.2.0  # As minigrid does.
	$(BIN)/python benchmarks/$@.py

speed: .venv/ready .venv-peers/ready
	$(BIN)/python benchmarks/speed.py $(FLAGS)

gpu-check: .venv/ready
	$(BIN)/python benchmarks/gpu_check.py $(FLAGS)

installs:
	nice $(PYTHON) benchmarks/installs.py $(FLAGS)

lint: .venv/extras .venv-lint/ready
	$(LINT)/ruff check .
	$(LINT)/ruff format --check .
	$(LINT)/mypy --python-executable=$(BIN)/python
	$(LINT)/lint-imports

docs: .venv-docs/ready
	.venv-docs/bin/mkdocs build --strict

.venv/ready: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable=.
	touch $@

.venv/extras: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable='.[test,examples,atari,box2d,minatar,mujoco,onnx,ray,s3,video]'
	$(INSTALL) --no-deps tf-agents==0.18.0
	touch $@ .venv/ready

.venv-lint/ready: Makefile
	$(PYTHON) -m venv .venv-lint
	$(LINT)/pip install --quiet ruff==0.17.8 mypy==2.5.0 import-linter==2.18
	touch $@

.venv-docs/ready: docs/requirements.txt
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/pip install --quiet --requirement=$<
	touch $@

.venv-peers/ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement=$<
	touch $@
