PYTHON ?= python3
VENV ?= .venv
# Which rclpy wheels: ros (Kilted) or jazzy.
ROS ?= ros
BIN = $(VENV)/bin
GAZEBO_PREFIX ?= $(CURDIR)/.gazebo
RECORDING ?= sensor_readings_24.data
PYTHON_INSTALLER ?= $(BIN)/pip install -q --no-compile
# Three workers for two cores: see test/support/scheduling.py.
PYTEST = $(ISOLATE) $(BIN)/pytest -q -rsfE -n 3 --dist loadgroup --durations=25
JAZZY = VENV=.venv-jazzy ROS=jazzy PINS="'numpy==1.26.*'"

export ROS_AUTOMATIC_DISCOVERY_RANGE = LOCALHOST
export GZ_IP = 127.0.0.1
# The environments here bring their own ROS. Nothing of a sourced one, or of other wheels, may leak in.
unexport PYTHONPATH AMENT_PREFIX_PATH LD_LIBRARY_PATH RMW_IMPLEMENTATION _ROS_WHEELS_BOOTSTRAP_COMPLETE
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: environment environment-jazzy bytecode bytecode-jazzy gazebo
.PHONY: demo test test-slow test-jazzy test-gazebo test-install lint docs bench

environment: $(VENV)/with-$(ROS) $(VENV)/with-test

# Compiles the imported modules once. Otherwise each test worker compiles them at the same time.
bytecode: environment
	$(ISOLATE) $(BIN)/pytest -qqq --collect-only

gazebo: $(GAZEBO_PREFIX)/bin/gz

demo: $(VENV)/with-$(ROS)
	$(BIN)/robonav-adv demo

test: environment
	$(PYTEST)

# The slow tests need chromium, chromedriver, firefox and geckodriver on the PATH.
test-slow: environment
	$(PYTEST) -m slow

environment-jazzy:
	$(MAKE) environment $(JAZZY)

bytecode-jazzy:
	$(MAKE) bytecode $(JAZZY)

# The ROS tests on Jazzy's rclpy, and the numerical tests on NumPy 1.26.
test-jazzy: BIN = .venv-jazzy/bin
test-jazzy: environment-jazzy
	$(PYTEST) -m "(ros or numerical) and not slow"

test-gazebo: environment gazebo
	GAZEBO_PREFIX=$(GAZEBO_PREFIX) $(ISOLATE) $(BIN)/pytest -q -m gazebo test/gazebo

test-install:
	PYTHON=$(PYTHON) ISOLATE="$(ISOLATE)" tools/check_install.sh

lint: $(VENV)/with-$(ROS) $(VENV)/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/with-$(ROS)
	$(BIN)/python tools/update_reference.py

# torchattacks pins old versions of libraries that it does not need.
bench: environment $(VENV)/with-bench
	$(BIN)/pip install -q --no-deps torchattacks
	set -e; for name in attacks training interfaces pipeline simulator defences proofs campaigns; do \
		$(ISOLATE) $(BIN)/python benchmarks/$$name.py $(RECORDING); done
	set -e; for name in guard shield; do $(BIN)/python benchmarks/$$name.py; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: setup.py constraints.txt | $(BIN)/python
	VIRTUAL_ENV=$(abspath $(VENV)) $(PYTHON_INSTALLER) -c constraints.txt -e ".[$*]" $(PINS)
	touch $@

$(GAZEBO_PREFIX)/bin/gz:
	micromamba create -q -y -p $(GAZEBO_PREFIX) -c conda-forge gz-sim gz-transport-python gz-msgs-python protobuf
