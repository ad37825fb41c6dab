//go:build !race

package remotewrite

const scribbleOnRelease = false
