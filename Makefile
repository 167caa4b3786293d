# make install     build a release and install it in PG_CONFIG's server, under DESTDIR if given
# make demo        play a short story on two throw-away clusters
# make test        run the tests, or those whose name contains TEST
# make test-long   run the property tests for much longer
# make bench       run the benchmark; BENCH holds its arguments, such as "drain --percent 10"
# make soak        run for 20 minutes under load and kills; SOAK holds its arguments, such as "--minutes 5"
# make lint        check formatting, and run clippy and mypy
# make stage       install under target/stage, where the throw-away clusters look
#
# PROFILE=dev builds faster, without optimisation.
# OTHER_PG_CONFIG names another major version, which `make test` then also captures from and migrates to.

PG_CONFIG ?= pg_config
PROFILE ?= release
TARGET_DIR ?= target

# The git revision of the last release, which `make test` upgrades from. Empty until there is one.
PREVIOUS_RELEASE =

# Expanded only in recipes, since `deps` may have to install pg_config first.
pg_config = $(abspath $(or $(shell command -v $(PG_CONFIG)),\
	$(error $(PG_CONFIG) not found: run `make deps`, or set PG_CONFIG)))
major = $(shell $(pg_config) --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/')
build_dir = $(TARGET_DIR)/pg$(major)
library = $(build_dir)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))/libpg_cdc.so
stage_dir = $(abspath $(TARGET_DIR)/stage/pg$(major))
previous_commit = $(or $(shell git rev-parse --quiet --verify '$(PREVIOUS_RELEASE)^{commit}'),\
	$(error PREVIOUS_RELEASE $(PREVIOUS_RELEASE) is not in this repository: run `git fetch --tags`))
previous_dir = $(abspath $(TARGET_DIR)/previous/$(previous_commit))
previous_stage_dir = $(if $(PREVIOUS_RELEASE),$(previous_dir)/target/stage/pg$(major))

# Each takes a cargo command: the first for the extension, the second for its client programs.
extension = scripts/as-developer env PGRX_PG_CONFIG_PATH=$(pg_config) \
	CPATH=$(CURDIR)/scripts/include$${CPATH:+:$$CPATH} \
	cargo $(1) --locked --profile $(PROFILE) --target-dir $(build_dir) \
	--no-default-features --features pg$(major)
client = PG_CONFIG=$(pg_config) PG_CDC_STAGE=$(stage_dir) \
	cargo $(1) --locked --manifest-path pgrx-tests/Cargo.toml

.PHONY: build install stage stage-previous stage-other deps python-deps demo test test-long bench soak lint clippy
.NOTPARALLEL:

build:
	$(call extension,build)

install: build
	scripts/install-files $(pg_config) $(library) "$(DESTDIR)"

stage: build
	scripts/install-files $(pg_config) $(library) $(stage_dir)

# By its own Makefile, and in a target directory of its own: the two libraries have one name.
stage-previous:
	mkdir -p $(previous_dir)
	git archive $(previous_commit) | tar -x -C $(previous_dir)
	$(MAKE) -C $(previous_dir) stage PG_CONFIG=$(pg_config) PROFILE=$(PROFILE) TARGET_DIR=target

stage-other:
	$(MAKE) stage PG_CONFIG=$(OTHER_PG_CONFIG)

deps:
	@scripts/install-deps $(PG_CONFIG)

python-deps:
	@scripts/install-deps $(PG_CONFIG) --python

demo: deps stage
	@$(call client,run) --quiet --bin demo

test: python-deps stage $(if $(PREVIOUS_RELEASE),stage-previous) $(if $(OTHER_PG_CONFIG),stage-other)
	PG_CDC_PREVIOUS_STAGE=$(previous_stage_dir) \
	$(call client,test) --test suite -- $(TEST) $(if $(OTHER_PG_CONFIG),--include-ignored)

test-long: deps stage
	PG_CDC_TEST_LONG=1 $(call client,test) --test suite -- property

bench: deps stage
	@$(call client,run) --quiet --bin bench -- $(BENCH)

soak: deps stage
	@$(call client,run) --quiet --bin soak -- $(SOAK)

lint: python-deps clippy
	$(call client,clippy) --all-targets -- -D warnings
	cargo fmt --check
	cargo fmt --check --manifest-path pgrx-tests/Cargo.toml
	/usr/bin/python3 -m mypy --strict --cache-dir $(TARGET_DIR)/mypy examples/consumer.py

clippy:
	$(call extension,clippy) -- -D warnings
