# The programs that the targets below need are built into .tools/ on first use.
export PATH := $(CURDIR)/.tools/bin:$(PATH)

FUZZ     ?= .
FUZZTIME ?= 30s

.PHONY: build test unit e2e tools lint fuzz bench dist clean
.NOTPARALLEL:

build:
	go build -o bin/cardguard ./cmd/cardguard

test: unit e2e

unit: tools
	go test -race -timeout 20m $$(go list ./... | grep -v '/e2e$$')

# The tests run a binary that Go's test cache knows nothing about. They mostly
# wait, so more of them than there are cores can run at once.
e2e: tools
	go test -count 1 -parallel 4 -timeout 20m ./e2e $(ARGS)

tools:
	@scripts/tools.sh prometheus promtool vmagent victoria-metrics alertmanager otelcol kustomize valkey-server chromium

# The linter's cache holds absolute paths, so checkouts must not share one.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
lint:
	@scripts/tools.sh golangci-lint
	go vet ./...
	.tools/bin/golangci-lint run --allow-parallel-runners ./...
	.tools/bin/golangci-lint run --allow-parallel-runners --build-tags race ./...
	GOOS=darwin go vet ./...

# make fuzz FUZZ=Decode FUZZTIME=10m
fuzz:
	scripts/fuzz.sh '$(FUZZTIME)' '$(FUZZ)'

# make bench CORPUS=folder-of-scrape-bodies ARGS=-help
bench:
	@scripts/tools.sh vmagent promtool valkey-server
	go run ./bench $(if $(CORPUS),-corpus '$(CORPUS)') $(ARGS)

dist:
	scripts/dist.sh

clean:
	rm -rf bin dist .tools
