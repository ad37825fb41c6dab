//go:build race

package remotewrite

import "testing"

func TestReleaseOverwritesBorrowedStrings(t *testing.T) {
	r := decodeSeries(t, V1, sampled("__name__", "up"))
	ls := must(r.Labels(nil, 0))
	kept := ls.Clone()
	r.Release()
	same(t, "borrowed", ls[0].Value, "##")
	same(t, "cloned", kept[0].Value, "up")
}
