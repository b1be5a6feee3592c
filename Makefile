PREFIX ?= /usr/local
PYTHON ?= python3
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
GOLANGCI_LINT := build/golangci-lint-2.12.2/bin/golangci-lint
MINIO := build/minio-2025.01.20.14.49.07/bin/minio
LLAMA := build/llama.cpp-9222/bin/llama-results
OLLAMA := build/ollama-0.24.0/bin/ollama
FUZZTIME ?= 1m

# Building, vetting and linting agree on these, so that they share compiled packages.
STATIC := CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath"
GO_BUILD := $(STATIC) go build -ldflags '-s -w -X main.version=$(VERSION)'
# The race detector needs a C compiler; without one the tests run without it.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
export ZTFS := $(CURDIR)/ztfs
# The linter caches findings with their full paths, so a cache that checkouts share reports another one's files.
export GOLANGCI_LINT_CACHE := $(CURDIR)/build/lint-cache

.PHONY: ztfs demo test test-arm64 pin fuzz tools lint cross interop runtimes real-models bench install uninstall dist clean

ztfs:
	$(GO_BUILD) -o $@ ./cmd/ztfs

demo: ztfs
	integration/demo.sh ./ztfs

# The integration tests build the binary themselves, which Go's test cache cannot see.
# The simulated power cuts hunt no races, and take six times as long with the detector.
test:
	go test $(RACE) -count=1 -timeout 20m -skip PowerCut ./...
	$(STATIC) go test -count=1 -run PowerCut ./fs

test-arm64:
	GOARCH=arm64 $(STATIC) go test -exec "$$(command -v qemu-aarch64 || command -v qemu-aarch64-static)" \
		./convert $(addprefix ./formats/internal/,codec/literals codec/planes codec/zfp vector) ./cmd/internal/inspect/reduce

pin:
	ZTFS_PIN=1 go test -count=1 -run Pinned ./cmd/ztfs

fuzz:
	go test -list '^Fuzz' ./... | awk '/^Fuzz/ {names[n++] = $$1} /^ok/ {while (n) print $$2, names[--n]}' | \
		while read -r package name; do go test $$package -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x || exit; done

cross:
	GOOS=linux GOARCH=arm64 $(GO_BUILD) ./...
	GOOS=darwin GOARCH=arm64 $(GO_BUILD) ./...

tools: $(GOLANGCI_LINT) $(MINIO) $(LLAMA) $(foreach name,lint interop ztensor1 runtimes,build/venv-$(name)/ready)

lint: $(GOLANGCI_LINT) build/venv-lint/ready
	$(STATIC) go vet ./...
	$(STATIC) $< run
	build/venv-lint/bin/ruff check integration cmd/python
	build/venv-lint/bin/ruff format --check integration cmd/python
	cd cmd/python && ../../build/venv-lint/bin/mypy .
	cd integration && ../build/venv-lint/bin/mypy bench

interop: ztfs $(MINIO) build/venv-interop/ready build/venv-ztensor1/ready
	PATH="$(CURDIR)/$(dir $(MINIO)):$$PATH" ZTFS_ZTENSOR1_PYTHON=$(CURDIR)/build/venv-ztensor1/bin/python build/venv-interop/bin/pytest -q integration/interop

runtimes: ztfs $(LLAMA) $(MINIO) build/venv-runtimes/ready
	PATH="$(CURDIR)/$(dir $(LLAMA)):$(CURDIR)/$(dir $(MINIO)):$$PATH" build/venv-runtimes/bin/pytest -q integration/runtimes

real-models: ztfs $(LLAMA) $(MINIO) $(OLLAMA) build/venv-realmodels/ready
	PATH="$(CURDIR)/$(dir $(LLAMA)):$(CURDIR)/$(dir $(MINIO)):$(CURDIR)/$(dir $(OLLAMA)):$$PATH" build/venv-realmodels/bin/pytest -q integration/realmodels

bench: ztfs $(MINIO) build/venv-bench/ready
	cd integration && PATH="$(CURDIR)/$(dir $(MINIO)):$$PATH" ../build/venv-bench/bin/python -m bench $(BENCHFLAGS)

# Compiling the linter takes minutes, so conda-forge's build comes first where there is micromamba.
build/golangci-lint-%/bin/golangci-lint:
	command -v micromamba >/dev/null && micromamba create -q -y -p $(CURDIR)/build/golangci-lint-$* -c conda-forge golangci-lint=$* || \
		GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*

# Without micromamba, the tests of S3 need a minio on the PATH.
build/minio-%/bin/minio:
	! command -v micromamba >/dev/null || micromamba create -q -y -p $(CURDIR)/build/minio-$* -c conda-forge minio-server=$*

# Likewise for llama.cpp.
build/llama.cpp-%/bin/llama-results:
	! command -v micromamba >/dev/null || micromamba create -q -y -p $(CURDIR)/build/llama.cpp-$* -c conda-forge 'llama.cpp=$*=cpu*'

build/ollama-%/bin/ollama:
	! command -v micromamba >/dev/null || micromamba create -q -y -p $(CURDIR)/build/ollama-$* -c conda-forge 'ollama=$*=cpu*'

build/venv-lint/ready: integration/requirements-lint.txt
build/venv-interop/ready: integration/interop/requirements.txt
build/venv-ztensor1/ready: integration/interop/requirements-ztensor1.txt
build/venv-runtimes/ready: integration/runtimes/requirements.txt integration/interop/requirements.txt
build/venv-realmodels/ready: $(foreach name,realmodels runtimes interop,integration/$(name)/requirements.txt)
build/venv-bench/ready: integration/bench/requirements.txt integration/interop/requirements.txt
build/venv-%/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile $(addprefix -r ,$^)
	touch $@

# lay-out puts the binary $(1), its manual and its completions under the prefix $(2).
define lay-out
	install -d $(2)/bin $(2)/sbin $(2)/share/man/man1 $(2)/share/bash-completion/completions \
		$(2)/share/zsh/site-functions $(2)/share/fish/vendor_completions.d
	install -m 755 $(1) $(2)/bin/ztfs
	ln -sf ../bin/ztfs $(2)/sbin/mount.ztfs
	ln -sf ../bin/ztfs $(2)/sbin/umount.fuse.ztfs
	./ztfs manual $(2)/share/man/man1
	./ztfs completion bash >$(2)/share/bash-completion/completions/ztfs
	./ztfs completion zsh >$(2)/share/zsh/site-functions/_ztfs
	./ztfs completion fish >$(2)/share/fish/vendor_completions.d/ztfs.fish
endef

# mount(8) and umount(8) look for their helpers in /sbin alone, so a system-wide install links them there.
HELPERS := $(if $(DESTDIR),,$(if $(filter /usr/local /opt/%,$(PREFIX)),/sbin/mount.ztfs /sbin/umount.fuse.ztfs))

# After `make`, `sudo make install` needs no Go.
install: $(if $(shell command -v go),ztfs)
	$(call lay-out,ztfs,"$(DESTDIR)$(PREFIX)")
	for helper in $(HELPERS); do test ! -w /sbin || ln -sf "$(PREFIX)/bin/ztfs" $$helper || exit; done

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -f bin/ztfs sbin/mount.ztfs sbin/umount.fuse.ztfs share/man/man1/ztfs.1 share/man/man1/ztfs-*.1 share/bash-completion/completions/ztfs \
		share/zsh/site-functions/_ztfs share/fish/vendor_completions.d/ztfs.fish $(HELPERS)

dist: dist-amd64 dist-arm64
	cd dist && sha256sum ztfs-$(VERSION)-*.tar.gz *.whl >SHA256SUMS

dist-%: NAME = ztfs-$(VERSION)-linux-$*
dist-%: ztfs
	GOOS=linux GOARCH=$* $(GO_BUILD) -o build/ztfs-$* ./cmd/ztfs
	rm -rf build/$(NAME)
	$(call lay-out,build/ztfs-$*,build/$(NAME))
	install -d dist build/$(NAME)/share/doc/ztfs
	cp -r README.md LICENSE docs build/$(NAME)/share/doc/ztfs
	tar -C build --owner=0 --group=0 -czf dist/$(NAME).tar.gz $(NAME)
	GOOS=linux GOARCH=$* $(PYTHON) -m pip wheel -q --no-deps -w dist ./cmd/python

clean:
	rm -rf ztfs build dist
