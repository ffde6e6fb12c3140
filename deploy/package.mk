# Packaging and installing; see docs/deployment.md.
PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
COMMIT ?= $(or $(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null),unknown)

# Named after the kernel's words rather than Go's, so that "sudo make install" needs no Go once this is built.
NATIVE := dist/linux_$(patsubst x86_64,amd64,$(patsubst aarch64,arm64,$(shell uname -m)))/pg_relay
# A folder's time shows that a file has left it, and the reflog's that the commit has changed.
SOURCES := go.mod go.sum $(wildcard .git/logs/HEAD) $(shell find cmd/pg_relay actors messages pg transports ! -name '*_test.go' ! -name '* *')

.PHONY: static package install

# So that bin/pg_relay knows its commit too.
build: export GOFLAGS := $(shell go env GOFLAGS 2>/dev/null) -ldflags=-X=main.commit=$(COMMIT)

dist/linux_%/pg_relay: $(SOURCES)
	CGO_ENABLED=0 GOOS=linux GOARCH=$* go build -trimpath -ldflags '-s -w -X main.commit=$(COMMIT)' -o $@ ./cmd/pg_relay

static: $(NATIVE)

package: $(NATIVE) $(ARCHES:%=dist/linux_%/pg_relay)
	for arch in $(ARCHES); do deploy/package/build $$arch dist/linux_$$arch/pg_relay $(NATIVE) dist || exit; done
	cd dist && sha256sum *.tar.gz *.deb *.rpm >SHA256SUMS

install: $(NATIVE)
	deploy/package/stage $(NATIVE) $(NATIVE) "$(PREFIX)" "$(DESTDIR)$(PREFIX)"
