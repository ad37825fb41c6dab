//go:build race

package remotewrite

// scribbleOnRelease makes tests fail that keep a borrowed string.
const scribbleOnRelease = true
