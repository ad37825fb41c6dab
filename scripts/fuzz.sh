#!/usr/bin/env bash
# Runs each fuzz target whose name matches $2 for the duration $1, one after
# another, since `go test -fuzz` takes only one target at a time.
set -euo pipefail
cd "$(dirname "$0")/.."

duration=$1 pattern=$2 ran=0
for package in $(go list ./...); do
	tests=$(go test -list '^Fuzz' "$package")
	for target in $(grep '^Fuzz' <<<"$tests" | grep -E "$pattern"); do
		echo "== $package $target"
		go test -run '^$' -fuzz "^$target\$" -fuzztime "$duration" "$package"
		ran=$((ran + 1))
	done
done
if [ $ran = 0 ]; then
	echo "$0: no fuzz target matches $pattern" >&2
	exit 1
fi
