#!/usr/bin/env bash
# Builds static archives and their checksums.
#
#   scripts/dist.sh [OS/ARCH...]
#
# VERSION defaults to what git describes, and DIST, the output folder, to dist/.
set -euo pipefail

root="$(cd "$(dirname "$0")/.." && pwd)"
mkdir -p "${DIST:=$root/dist}"
dist="$(cd "$DIST" && pwd)"
cd "$root"

[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo unknown)}
version=${version#v}
if [[ ! $version =~ ^[0-9A-Za-z._+-]+$ ]]; then
	echo "$0: the version '$version' can't be part of a file name; set VERSION to one like 1.2.3" >&2
	exit 2
fi
# Go stamps the revision by itself.
stamp=github.com/prometheus/common/version
ldflags="-s -w -X $stamp.Version=$version -X $stamp.BuildDate=$(date -u +%Y-%m-%dT%H:%M:%SZ)"

staging="$(mktemp -d)"
trap 'rm -rf "$staging"' EXIT

archives=()
for platform; do
	os=${platform%/*} arch=${platform#*/}
	name="cardguard-$version.$os-$arch"
	mkdir "$staging/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "$ldflags" -o "$staging/$name/cardguard" ./cmd/cardguard
	for extra in README.md LICENSE rules.example.yaml docs deploy; do
		[ ! -e "$extra" ] || cp -R "$extra" "$staging/$name"
	done
	# COPYFILE_DISABLE keeps the tar of macOS from adding ._ files.
	COPYFILE_DISABLE=1 tar -C "$staging" -czf "$dist/$name.tar.gz" "$name"
	archives+=("$name.tar.gz")
	echo "$dist/$name.tar.gz"
done

cd "$dist"
sha256=(sha256sum)
command -v sha256sum >/dev/null || sha256=(shasum -a 256)
"${sha256[@]}" "${archives[@]}" >sha256sums.txt
echo "$dist/sha256sums.txt"
