package record_test

import (
	"errors"
	"math"
	"testing"

	"github.com/cardguard/cardguard/internal/util/record"
)

func TestEveryCutOfARecordIsAnError(t *testing.T) {
	var w record.Writer
	w.Byte(7)
	w.Word(0x0102)
	w.Float(2.5)
	w.Text("name")
	if w.Data()[1] != 2 {
		t.Errorf("a word is not little-endian: %x", w.Data())
	}
	for length := range w.Len() + 1 {
		r := record.NewReader(w.Data()[:length])
		whole := r.Byte() == 7 && r.Word() == 0x0102 && r.Float() == 2.5 && r.Text() == "name"
		if whole != (length == w.Len()) || whole == errors.Is(r.Err(), record.ErrCutShort) {
			t.Errorf("%d of %d bytes: whole is %v, and the error %v", length, w.Len(), whole, r.Err())
		}
	}
}

func TestLengthBeyondTheRecordIsAnError(t *testing.T) {
	var w record.Writer
	w.Number(math.MaxUint64)
	if r := record.NewReader(w.Data()); r.Text() != "" || r.Err() == nil {
		t.Error("a text longer than its record was read")
	}
}
