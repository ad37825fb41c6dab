#!/usr/bin/env bash
# Puts the named programs in .tools/bin, for the tests, the linters and the
# benchmark. Go programs are pinned here, not in go.mod, so that the packages
# which others import don't drag them in. Each version is built once.
set -euo pipefail

readonly prometheus=v0.316.0 # the module version of Prometheus 3.16
readonly victoriametrics=v1.151.0
readonly alertmanager=v0.31.1 # later modules lack the pages that they embed
readonly kustomize=v5.8.2
readonly golangci_lint=v2.12.2
readonly collector=v0.163.0 collector_stable=v1.69.0 # the OpenTelemetry Collector's modules have two series of versions

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
readonly tools

# link NAME PATH
link() {
	[ "$(readlink "$tools/bin/$1")" = "$2" ] || ln -sf "$2" "$tools/bin/$1"
}

# build PACKAGE VERSION [BUILD FLAG...]
build() {
	local package=$1 version=$2 name=${1%/v[0-9]}
	name=${name##*/}
	shift 2
	if [ ! -x "$tools/$name@$version/$name" ]; then
		echo "Building $name $version. This takes a few minutes, once." >&2
		GOBIN="$tools/$name@$version" go install "$@" "$package@$version"
	fi
	link "$name" "../$name@$version/$name"
}

# otelcol builds scripts/otelcol.go, since the collector has no module that go install takes.
otelcol() {
	local folder=$tools/otelcol@$collector core=go.opentelemetry.io/collector
	if [ ! -x "$folder/otelcol" ]; then
		echo "Building otelcol $collector. This takes a few minutes, once." >&2
		mkdir -p "$folder/source"
		cp "$(dirname "$0")/otelcol.go" "$folder/source"
		echo "module otelcol" >"$folder/source/go.mod"
		go -C "$folder/source" get $core/{otelcol,receiver/otlpreceiver,exporter/otlphttpexporter}@$collector \
			$core/confmap/provider/fileprovider@$collector_stable \
			github.com/open-telemetry/opentelemetry-collector-contrib/exporter/prometheusremotewriteexporter@$collector
		go -C "$folder/source" build -o "$folder/otelcol" otelcol.go
	fi
	link otelcol "../otelcol@$collector/otelcol"
}

# adopt NAME CANDIDATE... links the first candidate that is installed, and fails if none is.
adopt() {
	local name=$1 candidate found
	shift
	[ -x "$tools/bin/$name" ] && return
	for candidate; do
		if found=$(command -v "$candidate"); then
			link "$name" "$found"
			return
		fi
	done
	return 1
}

# apt_install PACKAGE... installs the first of the packages that this system has.
apt_install() {
	command -v apt-get >/dev/null || return 1
	local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq) package
	[ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
	echo "Installing $1 with apt-get." >&2
	"${apt[@]}" update || return 1
	for package; do
		"${apt[@]}" install -y --no-install-recommends "$package" >/dev/null && return
	done
	return 1
}

conda_install() {
	command -v micromamba >/dev/null || return 1
	echo "Installing $1 from conda-forge." >&2
	micromamba create -q -y -p "$tools/$1" -c conda-forge "$1"
}

missing() {
	echo "$0: can't find or install $1. Put it on the PATH, and run this again." >&2
	exit 1
}

valkey() {
	local names=(valkey-server redis-server "$tools/valkey-server/bin/valkey-server")
	adopt valkey-server "${names[@]}" && return
	# conda-forge comes first: it needs no root, and starts no system service.
	conda_install valkey-server || apt_install valkey-server redis-server || true
	adopt valkey-server "${names[@]}" || missing "valkey-server or redis-server"
}

browser() {
	local names=(chromium chromium-browser google-chrome
		"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
	adopt chromium "${names[@]}" && return
	apt_install chromium || true
	adopt chromium "${names[@]}" || missing "Chromium or Chrome"
}

mkdir -p "$tools/bin"
for name; do
	case $name in
	prometheus | promtool) build "github.com/prometheus/prometheus/cmd/$name" $prometheus -tags remove_all_sd ;;
	vmagent | victoria-metrics) build "github.com/VictoriaMetrics/VictoriaMetrics/app/$name" $victoriametrics ;;
	alertmanager) build github.com/prometheus/alertmanager/cmd/alertmanager $alertmanager ;;
	golangci-lint) build github.com/golangci/golangci-lint/v2/cmd/golangci-lint $golangci_lint ;;
	kustomize) build sigs.k8s.io/kustomize/kustomize/v5 $kustomize ;;
	otelcol) otelcol ;;
	valkey-server) valkey ;;
	chromium) browser ;;
	*)
		echo "$0: unknown program $name" >&2
		exit 2
		;;
	esac
done
