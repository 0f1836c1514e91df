# `make help` lists the targets.

PYTHON ?= python3
# `cpu` for the small CPU wheel, or the path of a Python that already has torch.
TORCH ?= default
# 2.11, 2.12, 2.13, 2.15 or 2.16. It is that of .venv once there is one, and 2.15 is the last with torch.jit.load.
TORCH_VERSION ?= $(or $(file < .venv/torch.stamp),2.15)

ifneq ($(wildcard ../shared/data),)
export AUTOENC_DATA ?= $(abspath ../shared/data)
endif
# Another libtorch in the environment would not be the one that was checked.
unexport LIBTORCH LIBTORCH_USE_PYTORCH CARGO_TARGET_DIR

export PYO3_PYTHON := $(CURDIR)/.venv/bin/python

BIN := .venv/bin
AUTOENC := target/release/autoenc
CARGO := --release --locked
LOCKFILE := Cargo.lock
ifneq ($(TORCH_VERSION),2.15)
LOCKFILE := target/torch-$(TORCH_VERSION)/Cargo.lock
export CARGO_RESOLVER_LOCKFILE_PATH := $(CURDIR)/$(LOCKFILE)
endif
RUNS := weights/runs
SCRIPTS := experiments/applications
APPLICATIONS := denoise classify anomalies generate online svd1988
WANG := mnist-weights faces-weights mnist-sizes mnist-near-10 faces-sizes stacked

.PHONY: help build demo test lint table1 table2 papers applications $(APPLICATIONS) variants wang records weights precision eight_bits fuzz bench gpu quality wheel notebooks

help: ## List the targets
	@sed -n 's/^\([a-z0-9_]*\):.*## /\1:/p' Makefile | awk -F: '{printf "  make %-13s %s\n", $$1, $$2}'
	@echo "Choose torch on the first run: TORCH=cpu or TORCH=/path/to/python, and TORCH_VERSION=2.11 to 2.16. To change it, remove .venv."

.venv/torch.stamp:
	scripts/setup.sh "$(PYTHON)" "$(TORCH)" "$(TORCH_VERSION)"
	@echo $(TORCH_VERSION) > $@

target/torch-%/Cargo.lock: Cargo.lock
	$(PYTHON) python/backend/torch_lockfile.py $* $@ || { rm -f $@; exit 1; }

.venv/packages.stamp: .venv/torch.stamp requirements-dev.txt
	$(BIN)/uv pip install --quiet --python .venv --requirements requirements-dev.txt
	@$(BIN)/python -c 'import os, site; print(os.path.abspath("python"), file=open(site.getsitepackages()[0] + "/autoenc.pth", "w"))'
	@touch $@

build: .venv/packages.stamp $(LOCKFILE) ## Build target/release/autoenc, and the Python package in .venv
	@grep -qx $(TORCH_VERSION) .venv/torch.stamp || { echo "error: .venv has another torch than $(TORCH_VERSION); remove it" >&2; exit 1; }
	cargo build $(CARGO)
	@cmp -s target/release/lib_native.so python/autoenc/_native.abi3.so || install target/release/lib_native.so python/autoenc/_native.abi3.so

demo: build ## Fit the bundled digits, and print the verdict
	$(AUTOENC) fit mnist:test --dim 50 --out out/demo --force

lint: build ## Run rustfmt, clippy, ruff and mypy
	cargo fmt --all --check
	cargo clippy $(CARGO) --all-targets -- --deny warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

test: lint ## Run the linters and all tests
	cargo test $(CARGO)
	scripts/browser.sh
	OMP_WAIT_POLICY=passive $(BIN)/pytest --quiet --numprocesses=2

table1: build ## Table 1 of Bourlard and Kabil (2022), into weights/runs/table1
	$(AUTOENC) run experiments/table1.yaml --out weights/runs/table1

table2: build ## The protocol of their Table 2, on spoken digits
	$(AUTOENC) run experiments/table2.yaml --out $(RUNS)/table2

precision: build ## What training in bf16 costs in error
	$(AUTOENC) run experiments/precision.yaml --out $(RUNS)/precision

# Under -j, libtorch's idle threads would spin on the cores that other jobs need.
$(RUNS)/%: export OMP_WAIT_POLICY = passive

# The binary is the prerequisite, so that a result is made again only when that has changed.
$(AUTOENC): build ;

$(RUNS)/%/result.md: $(SCRIPTS)/%.py $(SCRIPTS)/common.py $(AUTOENC)
	$(BIN)/python $< $(@D)

$(RUNS)/variants/result.md: $(RUNS)/variants/results.csv
$(RUNS)/variants/results.csv: experiments/variants.yaml $(AUTOENC)
	$(AUTOENC) run $< --out $(@D)
$(RUNS)/generate/result.md: experiments/vae.yaml

$(RUNS)/wang/result.md: $(WANG:%=$(RUNS)/wang/%/results.csv) experiments/wang/curves.yaml
$(RUNS)/wang/%/results.csv: experiments/wang/%.yaml experiments/wang/network.yaml experiments/wang/classified.yaml $(AUTOENC)
	$(AUTOENC) run $< --out $(@D)

$(RUNS)/records/result.md: $(foreach it,mnist faces ablation,$(RUNS)/records/$(it)/results.csv)
$(RUNS)/records/%/results.csv: experiments/records/%.yaml experiments/records/hinton.yaml $(AUTOENC)
	$(AUTOENC) run $< --out $(@D)

records: ## The least errors that we reach on MNIST, and what mattered
eight_bits: ## The shipped models with 16-bit weights and 8-bit activations
wang: ## Every figure of Wang, Yao and Zhao (2016)
variants: ## Every variant on MNIST, with the effect that it exists for
denoise: ## Noise reduction for images and for signals
classify: ## A convolutional encoder as the start of a classifier
anomalies: ## One-class MNIST, and faults in a time series
generate: ## New digits, and a VAE's likelihood
online: ## Online adaptation beside incremental PCA
svd1988: ## The experiment of Bourlard and Kamp (1988)
records eight_bits wang variants $(APPLICATIONS): %: $(RUNS)/%/result.md
	@cat $<

applications: $(APPLICATIONS) ## The six targets above

papers: table1 table2 variants applications wang records precision eight_bits ## Every experiment of the papers, and the records

weights: table1 records ## Copy the models that we ship from those runs into weights
	$(BIN)/python scripts/ship.py
	$(BIN)/ruff format --quiet weights

bench: build ## Time autoenc beside JAX, PyTorch, scikit-learn and gensim
	cargo build $(CARGO) --example peak
	$(BIN)/python benches/speed.py > target/cpu.md && mv target/cpu.md docs/timings/cpu.md

gpu: build ## Check and time training on a GPU; with DEVICE=cpu, the CPU stands in
	$(BIN)/python benches/gpu.py

fuzz: build ## Give each parser two minutes of damaged files
	FUZZ_SECONDS=120 $(BIN)/pytest --quiet -rP --numprocesses=auto tests/test_fuzz.py

quality: build ## Measure the default recipe against PCA, the anomaly scores, and what fit claims
	$(BIN)/python benches/quality.py
	$(BIN)/python benches/calibration.py

wheel: build ## Build the Python wheel, into dist
	LIBTORCH="$(CURDIR)/.venv/libtorch" PATH="$(CURDIR)/$(BIN):$$PATH" uv build --quiet --wheel --no-build-isolation --python .venv

notebooks: build ## Run the notebooks, and save their outputs
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/target/release:$$PATH" python scripts/run_notebooks.py notebooks/*.ipynb
